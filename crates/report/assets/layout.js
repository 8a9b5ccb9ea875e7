// Lays a network out in rows. A tensor that skips rows takes one lane through them, however many layers read it.

const BOX = { width: 216, height: 46, gapX: 20, gapY: 26 };
const LANE_WIDTH = 2;
const MARGIN = 24;
/** Against a lane's weight of 1, so that lanes give way to boxes. */
const BOX_WEIGHT = 1e6;

/** One below its lowest source. A node with no source stands just above its first reader. */
function assignRows(nodes, drawn) {
  const rows = [];
  for (const at of drawn) rows[at] = largest([-1, ...nodes[at].reads.map((source) => rows[source])]) + 1;
  for (const at of drawn.filter((at) => !nodes[at].reads.length && nodes[at].readers.length)) {
    rows[at] = Math.min(...nodes[at].readers.map((reader) => rows[reader])) - 1;
  }
  return rows;
}

/** For each node, the last one that all its paths pass through, or -1. Branches join below where they forked. */
function findForks(nodes, drawn) {
  const forks = [];
  const meet = (a, b) => {
    while (a !== b) [a, b] = a > b ? [forks[a], b] : [a, forks[b]];
    return a;
  };
  for (const at of drawn) forks[at] = nodes[at].reads.length ? nodes[at].reads.reduce(meet) : -1;
  return forks;
}

/** Sets each item's `x` as near to its `wish` as their order and widths allow, by pooling neighbours that collide. */
function spread(items) {
  const pools = [];
  let edge = 0;
  for (const item of items) {
    item.offset = edge + item.width / 2;
    edge += item.width + BOX.gapX;
    let pool = { size: 1, weight: item.weight, sum: item.weight * (item.wish - item.offset) };
    while (pools.length && pools.at(-1).sum / pools.at(-1).weight > pool.sum / pool.weight) {
      const left = pools.pop();
      pool = { size: left.size + pool.size, weight: left.weight + pool.weight, sum: left.sum + pool.sum };
    }
    pools.push(pool);
  }
  const shifts = pools.flatMap((pool) => Array(pool.size).fill(pool.sum / pool.weight));
  items.forEach((item, index) => (item.x = Math.round(item.offset + shifts[index])));
}

/** The boxes of one row and the lanes that pass it, from left to right, each with the items above that feed it. */
function arrangeRow(nodes, members, passing, above, forkOf) {
  const box = (at) => {
    const sources = nodes[at].reads.map((source) => above.get(source)).sort((a, b) => a.x - b.x);
    const order = sources.reduce((sum, { x }) => sum + x, 0) / sources.length || 0;
    const wish = (sources.length > 1 ? forkOf(at)?.x : null) ?? order;
    return { at, sources, order, wish, width: BOX.width, weight: sources.length ? BOX_WEIGHT : 1, isBox: true };
  };
  const lane = (item) => ({ at: item.at, sources: [item], order: item.x, wish: item.x, width: LANE_WIDTH, weight: 1 });
  const items = [...members.map(box), ...passing.map(lane)].sort((a, b) => a.order - b.order);
  spread(items);
  return items;
}

/** Side by side on the top of a box, with one that can run straight doing so. */
function arrowsInto({ at, x, sources }, bend) {
  const pitch = Math.min(28, (BOX.width - 32) / sources.length);
  const straight = sources.findIndex((source) => source.x === x);
  const middle = straight >= 0 && sources.length <= 3 ? straight : (sources.length - 1) / 2;
  const path = (source, index) => `${bend(source.x, x + (index - middle) * pitch)}m-3 -1l3 5l3 -5`;
  return sources.map((source, index) => ({ source: source.at, reader: at, path: path(source, index) }));
}

/**
 * Returns the middle and top of each drawn node's box, and the wires as SVG paths.
 * Each wire names the node whose tensor it carries, and the reader at which it ends, if any.
 */
function layOut(nodes) {
  const drawn = nodes.flatMap((node, at) => (node.is_drawn ? [at] : []));
  const [rows, forks] = [assignRows(nodes, drawn), findForks(nodes, drawn)];
  const byRow = groupBy(drawn, (at) => rows[at]);
  const lastRows = nodes.map((node) => largest(node.readers.map((reader) => rows[reader])));
  const [boxes, lanes, arrows] = [[], new Map(), []];
  let [above, top, left, right] = [new Map(), MARGIN, 0, 0];

  for (let row = 0; byRow.has(row); row++) {
    const passing = [...above.values()].filter(({ at }) => lastRows[at] > row);
    const items = arrangeRow(nodes, byRow.get(row), passing, above, (at) => boxes[forks[at]]);
    // Wires that run far sideways need more height to be told apart.
    const sideways = largest([0, ...items.flatMap((item) => item.sources.map(({ x }) => Math.abs(x - item.x)))]);
    const gap = row ? BOX.gapY + Math.round(Math.min(sideways / 12, 48)) : 0;
    top += gap;
    const bend = (from, to) => `M${from} ${top - gap}C${from} ${top - gap / 3} ${to} ${top - gap} ${to} ${top - 5}`;
    for (const item of items) {
      left = Math.min(left, item.x - item.width / 2 - MARGIN);
      right = Math.max(right, item.x + item.width / 2 + MARGIN);
      if (item.isBox) {
        boxes[item.at] = { x: item.x, y: top, row };
        arrows.push(...arrowsInto(item, bend));
      } else {
        lanes.set(item.at, `${lanes.get(item.at) ?? ""}${bend(item.sources[0].x, item.x)}V${top + BOX.height}`);
      }
    }
    above = new Map(items.map((item) => [item.at, item]));
    top += BOX.height;
  }
  const wires = [...[...lanes].map(([source, path]) => ({ source, path })), ...arrows];
  return { boxes, wires, left, width: right - left, height: top + MARGIN };
}
