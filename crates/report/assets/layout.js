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
  const bounds = { left: 0, right: 0 };
  let above = new Map();
  let top = MARGIN;

  for (let row = 0; byRow.has(row); row++) {
    const box = (at) => {
      const sources = nodes[at].reads.map((source) => above.get(source).x);
      const order = sources.reduce((sum, x) => sum + x, 0) / sources.length || 0;
      const wish = sources.length > 1 && forks[at] >= 0 ? boxes[forks[at]].x : order;
      return { at, order, wish, width: BOX.width, weight: sources.length ? BOX_WEIGHT : 1, isBox: true };
    };
    const lane = ({ at, x }) => ({ at, order: x, wish: x, width: LANE_WIDTH, weight: 1, isBox: false });
    const passing = [...above.values()].filter(({ at }) => lastRows[at] > row);
    const items = [...byRow.get(row).map(box), ...passing.map(lane)].sort((a, b) => a.order - b.order);
    spread(items);

    const sources = (item) => (item.isBox ? nodes[item.at].reads : [item.at]).map((at) => above.get(at));
    // Wires that run far sideways need more height to be told apart.
    const sideways = largest([0, ...items.flatMap((item) => sources(item).map(({ x }) => Math.abs(x - item.x)))]);
    const gap = row ? BOX.gapY + Math.round(Math.min(sideways / 12, 48)) : 0;
    top += gap;
    const bend = (from, to) => `M${from} ${top - gap}C${from} ${top - gap / 3} ${to} ${top - gap} ${to} ${top - 5}`;
    for (const item of items) {
      bounds.left = Math.min(bounds.left, item.x - item.width / 2);
      bounds.right = Math.max(bounds.right, item.x + item.width / 2);
      if (!item.isBox) {
        lanes.set(item.at, `${lanes.get(item.at) ?? ""}${bend(above.get(item.at).x, item.x)}V${top + BOX.height}`);
        continue;
      }
      boxes[item.at] = { x: item.x, y: top, row };
      const feeding = sources(item).sort((a, b) => a.x - b.x);
      const pitch = Math.min(28, (BOX.width - 32) / feeding.length);
      const straight = feeding.findIndex(({ x }) => x === item.x);
      const middle = straight >= 0 && feeding.length <= 3 ? straight : (feeding.length - 1) / 2;
      feeding.forEach((source, index) => {
        const path = `${bend(source.x, item.x + (index - middle) * pitch)}m-3 -1l3 5l3 -5`;
        arrows.push({ source: source.at, reader: item.at, path });
      });
    }
    above = new Map(items.map((item) => [item.at, item]));
    top += BOX.height;
  }
  const wires = [...[...lanes].map(([source, path]) => ({ source, path })), ...arrows];
  const left = bounds.left - MARGIN;
  return { boxes, wires, left, width: bounds.right + MARGIN - left, height: top + MARGIN };
}

