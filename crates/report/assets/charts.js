// Bars for times and errors, and the ribbon that shows a whole network at a glance.

const PLOT = { height: 168, left: 46, top: 22, bottom: 20 };

function linearScale(values) {
  const most = largest([0, ...values]) || 1;
  const unit = 10 ** Math.floor(Math.log10(most / 4));
  const step = unit * [1, 2, 5, 10].find((factor) => most / (unit * factor) <= 4);
  const ticks = Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => index * step);
  return { ticks, share: (value) => value / ticks.at(-1), label: numeral };
}

/** Spans at most twelve decades; what lies below them is drawn as nothing. */
function logScale(values) {
  const powers = values.filter((value) => value > 0).map(Math.log10);
  const high = powers.length ? Math.ceil(largest(powers)) : 0;
  const low = Math.max(high - 12, Math.min(high - 2, Math.floor(-largest(powers.map((power) => -power)) - 0.3)));
  const step = Math.ceil((high - low) / 4);
  const ticks = Array.from({ length: Math.floor((high - low) / step) + 1 }, (_, index) => 10 ** (high - index * step));
  const share = (value) => Math.max(0, (Math.log10(value) - low) / (high - low));
  return { ticks, share, label: (value) => value.toExponential(0) };
}

/** The fills of the bars, as the legend has them. */
function patterns() {
  const light = { fill: "var(--card)", opacity: 0.55 };
  const pattern = (name, shape) =>
    svg(
      "pattern",
      {
        id: `fill-${name}`,
        class: name,
        width: 5,
        height: 5,
        patternUnits: "userSpaceOnUse",
        patternTransform: "rotate(45)",
      },
      svg("rect", { width: 5, height: 5, fill: "var(--hue)" }),
      shape,
    );
  const hatched = ["gpu", "wrong"].map((name) => pattern(name, svg("rect", { width: 1.5, height: 5, ...light })));
  const dotted = pattern("cpu", svg("circle", { cx: 2, cy: 2, r: 0.8, ...light }));
  return svg("svg", { class: "patterns", "aria-hidden": "true" }, hatched, dotted);
}

function drawPlot({ bars, scale, unit, ends, marked }, width) {
  const [floor, pitch] = [PLOT.height - PLOT.bottom, (width - PLOT.left) / bars.length];
  const x = (index) => PLOT.left + index * pitch;
  const y = (value) => floor - (value === null ? 1 : scale.share(value)) * (floor - PLOT.top);
  const tick = (value) => [
    svg("path", { class: "grid", d: `M${PLOT.left} ${y(value)}H${width}` }),
    svg("text", { x: PLOT.left - 6, y: y(value) + 4, "text-anchor": "end" }, scale.label(value)),
  ];
  const bar = ({ value, kind }, index) => {
    const thickness = Math.min(40, Math.max(pitch * 0.78, kind === "wrong" || kind === "gpu" ? 2 : 0.7));
    const height = Math.max(1, floor - y(value));
    return svg("rect", {
      class: `bar ${kind}`,
      x: x(index + 0.5) - thickness / 2,
      y: floor - height,
      width: thickness,
      height,
    });
  };
  const limits = bars.map(({ allowed }, index) => (allowed ? `M${x(index)} ${y(allowed)}h${pitch}` : ""));
  const mark = (index) => {
    const [middle, isLate] = [x(index + 0.5), index > bars.length / 2];
    const label = { class: "mark", x: middle + (isLate ? -8 : 8), y: 11, "text-anchor": isLate ? "end" : "start" };
    return [
      svg("path", { class: "mark", d: `M${middle - 5} 3h10l-5 8zM${middle} 11V${y(bars[index].value)}` }),
      svg("text", label, `first bad: ${bars[index].label}`),
    ];
  };
  return [
    scale.ticks.map(tick),
    unit && svg("text", { x: PLOT.left - 6, y: 11, "text-anchor": "end" }, unit),
    bars.map(bar),
    svg("path", { class: "limit", d: limits.join("") }),
    marked >= 0 && mark(marked),
    svg("text", { x: PLOT.left, y: PLOT.height - 4 }, ends[0]),
    svg("text", { x: width, y: PLOT.height - 4, "text-anchor": "end" }, ends[1]),
  ];
}

/** Bars that the pointer or the arrow keys move through. `describe` words one, and `choose` acts on it. */
function barChart(plot, { label, start, describe, choose }) {
  const { bars } = plot;
  const readout = html("p", { class: "readout", "aria-live": "polite" });
  const cursor = svg("rect", { class: "cursor", y: PLOT.top, height: PLOT.height - PLOT.top - PLOT.bottom });
  let current = start;
  const pitch = () => Math.max(0, frame.clientWidth - PLOT.left) / bars.length;
  const point = (index) => {
    current = Math.max(0, Math.min(bars.length - 1, index));
    furnish(cursor, { x: PLOT.left + current * pitch(), width: Math.max(2, pitch()) }, []);
    fill(readout, describe(current));
  };
  const follow = (event) =>
    point(Math.floor((event.clientX - frame.getBoundingClientRect().left - PLOT.left) / pitch()));
  const onkeydown = (event) => {
    const next = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: bars.length }[event.key];
    if (event.key === "Enter") choose(current);
    else if (next !== undefined) point(next);
    else return;
    event.preventDefault();
  };
  const onclick = (event) => {
    follow(event);
    choose(current);
  };
  const picture = svg("svg", { height: PLOT.height, "aria-hidden": "true" });
  const properties = { class: "plot", tabindex: 0, role: "application", onpointermove: follow, onclick, onkeydown };
  const frame = html("div", { ...properties, "aria-label": `${label}. Arrow keys move, and Enter shows.` }, picture);
  point(start);
  new ResizeObserver(() => {
    if (frame.clientWidth <= PLOT.left) return;
    fill(picture, cursor, drawPlot(plot, frame.clientWidth));
    point(current);
  }).observe(frame);
  return [frame, readout];
}

function legend(kinds, counts = new Map()) {
  const entry = (name) =>
    html(
      "li",
      { class: name },
      html("i", { class: "swatch" }),
      CLASSES[name].label,
      html("b", {}, counts.get(name)?.length),
    );
  return html(
    "ul",
    { class: "legend" },
    Object.keys(CLASSES)
      .filter((name) => kinds.includes(name))
      .map(entry),
  );
}

function chartSection(chart) {
  const { nodes } = report.views[chart.view];
  const isError = chart.bars.some((bar) => bar.allowed !== null);
  const kind = (bar) => (isError ? (bar.fails ? "wrong" : "right") : (nodes[bar.node]?.class ?? "other"));
  const bars = chart.bars.map((bar) => ({ ...bar, kind: kind(bar) }));
  const values = bars.map((bar) => bar.value);
  // Before and after share a scale.
  const alike = report.charts.filter((other) => other.basis === chart.basis).flatMap((other) => other.bars);
  const scale = isError
    ? logScale(bars.flatMap((bar) => [bar.value, bar.allowed]))
    : linearScale(alike.map((bar) => bar.value));
  const marked = bars.findIndex((bar) => bar.fails);
  const describe = (index) => {
    const { node, label, value, allowed } = bars[index];
    const time = `${numeral(value, chart.basis === "estimated" ? 2 : 3)} ms, ${chart.basis}`;
    const figure = isError ? `error ${numeral(value, 2)}, allowed ${numeral(allowed, 2)}` : time;
    return [
      node === null ? html("code", {}, label) : nodeLinks(chart.view, [node]),
      classTag(bars[index].kind),
      figure,
    ];
  };
  const choose = (index) => bars[index].node !== null && reveal(chart.view, bars[index].node);
  const start = marked >= 0 ? marked : Math.max(0, values.indexOf(largest(values)));
  const ends = ["step 1", `step ${bars.length}`];
  const key = legend(bars.map((bar) => bar.kind));
  if (isError) key.append(html("li", {}, html("i", { class: "swatch line" }), "allowed"));
  const caption = html("div", { class: "caption" }, html("p", {}, chart.caption), key);
  const plot = barChart(
    { bars, scale, unit: !isError && "ms", ends, marked },
    { label: chart.title, start, describe, choose },
  );
  return section(chart.title, basisTag(chart.basis), html("div", { class: "card chart" }, caption, plot));
}

/** Every layer in running order, with neighbours of one class as one stretch. */
function ribbon(view, index) {
  const layers = view.nodes.filter((node) => node.class !== "port");
  const stretches = [];
  for (const node of layers.filter((node) => node.class !== "folded")) {
    if (stretches.at(-1)?.first.class === node.class) stretches.at(-1).length++;
    else stretches.push({ first: node, length: 1 });
  }
  const stretch = ({ first, length }) =>
    html("i", {
      class: `swatch ${first.class}`,
      style: { flexGrow: length },
      title: `${CLASSES[first.class].label}: ${count(length, "layer")} from ${first.name}`,
      onclick: () => reveal(index, first.at),
    });
  const counts = groupBy(layers, (node) => node.class);
  return html(
    "div",
    { class: "ribbon" },
    html(
      "div",
      { class: "caption" },
      html("p", {}, view.title || "Layers, in running order"),
      legend([...counts.keys()], counts),
    ),
    html(
      "div",
      { class: `stretches ${stretches.length > 60 ? "dense" : ""}`, "aria-hidden": "true" },
      stretches.map(stretch),
    ),
  );
}
