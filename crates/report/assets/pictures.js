// A tensor as expected, as it is, and the difference, channel by channel.

const KINDS = ["Expected", "Actual", "Difference"];
const NOT_FINITE = [255, 0, 255];

/** A colour for each of the 255 shades, and then the one for NaN and infinity. */
function palette(stops) {
  const colour = (_, shade) => {
    const place = (shade / 254) * (stops.length - 1);
    const below = Math.min(Math.floor(place), stops.length - 2);
    return stops[below].map((low, part) => low + (stops[below + 1][part] - low) * (place - below));
  };
  const gradient = `linear-gradient(to right, ${stops.map((stop) => `rgb(${stop})`)})`;
  return { colours: [...Array.from({ length: 255 }, colour), NOT_FINITE], gradient };
}

const VALUES = palette([
  [13, 20, 38],
  [38, 84, 124],
  [70, 160, 160],
  [245, 243, 205],
]);
const DIFFERENCES = palette([
  [30, 80, 170],
  [130, 175, 225],
  [246, 246, 244],
  [240, 150, 110],
  [180, 25, 35],
]);
const PALETTES = [VALUES, VALUES, DIFFERENCES];

function paint(tensor, channel, kind) {
  const [height, width] = tensor.size;
  const [shades, image] = [atob(channel.pixels[kind]), new ImageData(width, height)];
  image.data.fill(255);
  for (let at = 0; at < shades.length; at++) image.data.set(PALETTES[kind].colours[shades.charCodeAt(at)], 4 * at);
  const style = { aspectRatio: Math.max(1, Math.min(4, width / height)) };
  const canvas = html("canvas", {
    width,
    height,
    style,
    role: "img",
    "aria-label": `${KINDS[kind]}, channel ${channel.index}`,
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function largePicture(tensor, channel, kind) {
  const [low, high] = kind === 2 ? [-tensor.full_difference, tensor.full_difference] : channel.range;
  const gradient = html("i", { style: { background: PALETTES[kind].gradient } });
  return [paint(tensor, channel, kind), html("div", { class: "key" }, numeral(low), gradient, numeral(high))];
}

function tensorCaption(tensor) {
  const parts = [
    tensor.shape,
    tensor.item !== null && `batch item ${tensor.item}, the worst`,
    tensor.channels.length < tensor.errors.length && `the worst and best ${tensor.channels.length} channels`,
    tensor.is_shrunk && "shrunk, keeping the largest differences",
    "NaN and infinity are magenta",
  ];
  return parts.filter(isPresent).join(" · ");
}

function tensorPanel(tensor) {
  const wrong = new Set(tensor.wrong);
  const errors = tensor.errors.map((error) => error ?? Infinity);
  const worst = tensor.channels.reduce((a, b) => (errors[b.index] > errors[a.index] ? b : a));
  const hasChannels = errors.length > 1;
  const [titles, larges] = [KINDS.map(() => html("h3")), KINDS.map(() => html("div", { class: "large" }))];
  const show = (channel) => {
    const label = () => hasChannels && html("span", {}, `channel ${channel.index}`);
    titles.forEach((title, kind) =>
      fill(title, KINDS[kind], label(), wrong.has(channel.index) && kind > 0 && classTag("wrong")),
    );
    larges.forEach((large, kind) => fill(large, largePicture(tensor, channel, kind)));
    for (const tile of columns.querySelectorAll(".tile"))
      tile.setAttribute("aria-pressed", Number(tile.value) === channel.index);
  };
  const tile = (kind) => (channel) => {
    const isWrong = kind > 0 && wrong.has(channel.index);
    const properties = {
      class: `tile ${isWrong ? "wrong" : ""}`,
      value: channel.index,
      tabindex: -1,
      onclick: () => show(channel),
    };
    return html("button", properties, paint(tensor, channel, kind), html("span", {}, isWrong && "✕ ", channel.index));
  };
  const sheet = (kind) => hasChannels && html("div", { class: "sheet" }, tensor.channels.map(tile(kind)));
  const columns = html(
    "div",
    { class: "triptych" },
    KINDS.map((_, kind) => html("div", {}, titles[kind], larges[kind], sheet(kind))),
  );
  show(worst);

  const pictured = new Map(tensor.channels.map((channel) => [channel.index, channel]));
  const bars = tensor.errors.map((value, index) => ({ value, kind: wrong.has(index) ? "wrong" : "unseen" }));
  const describe = (index) => [
    html("b", {}, `Channel ${index}`),
    wrong.has(index) && classTag("wrong"),
    `error ${numeral(tensor.errors[index], 2)}${pictured.has(index) ? "" : "; not pictured"}`,
  ];
  const plot = {
    bars,
    scale: linearScale(tensor.errors),
    ends: ["channel 0", `channel ${bars.length - 1}`],
    marked: -1,
  };
  const choose = (index) => pictured.has(index) && show(pictured.get(index));
  const chart = () => barChart(plot, { label: "Error by channel", start: worst.index, describe, choose });
  const caption = html(
    "div",
    { class: "caption" },
    html("p", {}, html("code", {}, tensor.name), ` ${tensorCaption(tensor)}`),
  );
  return [caption, columns, hasChannels && [html("h3", {}, "Error by channel"), chart()]];
}

function picturesSection() {
  if (!report.tensors.length) return null;
  const card = html("div", { class: "card tensor" });
  const show = (index) => fill(card, tensorPanel(report.tensors[index]));
  const label = ({ role, name }) => (role === "output" ? `Output ${name}` : "First bad tensor");
  show(0);
  return section("Tensors", switcher("Tensor", report.tensors.map(label), show).element, card);
}
