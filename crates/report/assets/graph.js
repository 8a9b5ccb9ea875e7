// The two ways of showing a network's nodes. Each has an `element`, an item for each node that it shows, `mark` to
// set the chosen node apart, and `step` to say where an arrow key leads.

function flagOf(node) {
  const grade = worstGrade(node);
  const text = node.flag ?? (grade !== "note" && grade);
  const tone = node.flag && grade !== "wrong" ? "rewritten" : grade;
  return text && html("span", { class: `flag grade-${tone}` }, text);
}

function nodeBox(node, { x, y }, left) {
  const style = {
    left: `${x - left - BOX.width / 2}px`,
    top: `${y}px`,
    width: `${BOX.width}px`,
    height: `${BOX.height}px`,
  };
  return html(
    "button",
    { class: `node ${node.class}`, style, tabindex: -1, title: node.name, "data-node": node.at },
    // Names differ at their ends, so it is the start that is cut.
    html("span", { class: "name" }, html("bdi", {}, node.name)),
    html(
      "span",
      { class: "kind" },
      classTag(node.class),
      html("span", { class: "op" }, node.op),
      node.class === "port" ? node.shape : node.figure,
    ),
    flagOf(node),
  );
}

function graphPane(nodes) {
  const { boxes, wires, left, width, height } = layOut(nodes);
  const items = boxes.map((box, at) => nodeBox(nodes[at], box, left));
  const paths = wires.map(({ path }) => svg("path", { d: path }));
  const drawing = svg("svg", { width, height, viewBox: `${left} 0 ${width} ${height}`, "aria-hidden": "true" }, paths);
  const style = { width: `${width}px`, height: `${height}px` };
  const element = html("div", { class: "graph", style }, drawing, items);
  const mark = (at) =>
    wires.forEach(({ source, reader }, index) => {
      const touches = source === at || reader === at || (reader === undefined && nodes[at].reads.includes(source));
      paths[index].classList.toggle("lit", touches);
    });
  const step = (at, key) => {
    const nearest = (choices, distance) => choices.toSorted((a, b) => distance(boxes[a]) - distance(boxes[b]))[0];
    const here = boxes[at];
    if (!here) return undefined;
    const away = (box) => Math.abs(box.x - here.x) + 4 * Math.abs(box.y - here.y);
    const beside = (side) =>
      boxes.flatMap((box, other) => (box.row === here.row && (box.x - here.x) * side > 0 ? [other] : []));
    const choices = {
      ArrowUp: nodes[at].reads,
      ArrowDown: nodes[at].readers,
      ArrowLeft: beside(-1),
      ArrowRight: beside(1),
    };
    return nearest(choices[key] ?? [], away);
  };
  return { element, items, mark, step };
}

function listPane(nodes) {
  const row = (node) =>
    html(
      "button",
      { class: "row", tabindex: -1, title: node.name, "data-node": node.at },
      html("span", { class: "name" }, html("bdi", {}, node.name)),
      html("span", { class: "op" }, node.op),
      html("span", { class: "shape" }, node.shape),
      html("span", {}, classTag(node.class)),
      html("span", { class: "number" }, node.figure),
      html("span", { class: "number" }, flagOf(node)),
    );
  const items = nodes.map(row);
  const step = (at, key) => {
    const shown = nodes.filter((node) => !items[node.at].classList.contains("unmatched")).map((node) => node.at);
    return { ArrowUp: shown.findLast((other) => other < at), ArrowDown: shown.find((other) => other > at) }[key];
  };
  return { element: html("div", { class: "list" }, items), items, mark: () => {}, step };
}

function inspect(view, node) {
  const fact = ([name, value]) => [html("dt", {}, name), html("dd", {}, value)];
  const neighbours = [
    ["Reads", node.reads],
    ["Read by", node.readers],
  ].filter(([, nodes]) => nodes.length);
  const facts = [...(node.shape ? [["Shape", node.shape]] : []), ...node.facts];
  const links = neighbours.map(([name, nodes]) => [name, nodeLinks(view, nodes)]);
  return [
    html("h3", { class: "title" }, node.name),
    html("p", { class: "kind" }, classTag(node.class), node.op, node.flag && flagOf(node)),
    node.remarks.map((remark) => remarkCard(remark)),
    html("dl", {}, [...facts, ...links].map(fact)),
    node.attributes.length > 0 && [html("h4", {}, "Attributes"), html("dl", {}, node.attributes.map(fact))],
  ];
}
