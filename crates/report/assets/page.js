// Puts the page together: the verdict first, then its reasons, then the whole network.

/** Strokes on a square of 24. */
const TONE_ICONS = {
  good: "M6 12.5l4 4l8 -9",
  mixed: "M12 6v7.5M12 17.5v.5",
  bad: "M7 7l10 10M17 7l-10 10",
  neutral: "M12 4.5a7.5 7.5 0 1 0 .01 0M12 8v4.5l3 1.5",
};

function linkNodes({ nodes }) {
  nodes.forEach((node, at) => Object.assign(node, { at, readers: [] }));
  nodes.forEach((node) => node.reads.forEach((source) => nodes[source].readers.push(node.at)));
}

function masthead() {
  const onclick = () => document.documentElement.classList.toggle("dark");
  return html(
    "header",
    {},
    html("span", { class: "brand" }, html("b", {}, "tenon"), report.command),
    html("span", { class: "subject" }, report.subject),
    html(
      "ul",
      { class: "setting" },
      report.setting.map((word) => html("li", {}, word)),
    ),
    html("button", { class: "theme", "aria-label": "Light or dark", title: "Light or dark", onclick }, "◐"),
  );
}

function summary() {
  const { tone, title, detail, basis } = report.verdict;
  const icon = svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: TONE_ICONS[tone] }));
  const words = html(
    "div",
    {},
    html("h1", {}, title),
    html("p", {}, prose(detail)),
    html("p", { class: "faint" }, basis),
  );
  const figure = ({ label, value, note, basis }) =>
    html(
      "div",
      {},
      html("dt", {}, label, basisTag(basis)),
      html("dd", { class: "value" }, value),
      html("dd", { class: "faint" }, prose(note)),
    );
  return html(
    "section",
    { class: "card summary", "aria-label": "Verdict" },
    html("div", { class: `verdict ${tone}` }, icon, words),
    html("dl", { class: "figures" }, report.figures.map(figure)),
    html("div", { class: "ribbons" }, report.views.map(ribbon)),
  );
}

function notices() {
  const notice = (text) => html("p", {}, html("b", {}, "Note "), prose(text));
  return report.notices.length > 0 && html("div", { class: "notices" }, few(report.notices, 3, notice));
}

function followSystemTheme() {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const follow = () => document.documentElement.classList.toggle("dark", dark.matches);
  dark.addEventListener("change", follow);
  follow();
}

followSystemTheme();
report.views.forEach(linkNodes);
document.title = printable(`${report.verdict.title} · ${report.subject} · tenon ${report.command}`);
const explorer = new Explorer();
const charts = report.charts.filter((chart) => chart.bars.length).map(chartSection);
// A comparison is read for its errors and a benchmark for its times, and the others for their placement.
const chartsLead = ["compare", "bench"].includes(report.command);
const main = html(
  "main",
  {},
  summary(),
  notices(),
  findingsSection(),
  report.leading_tables.map(tableSection),
  chartsLead && charts,
  picturesSection(),
  explorer.element,
  !chartsLead && charts,
  report.tables.map(tableSection),
);
const generator = document.querySelector("meta[name=generator]").content;
document.body.append(
  patterns(),
  masthead(),
  main,
  html("footer", {}, `Made by ${generator}. This page needs no network.`),
);
explorer.show(0, explorer.isList);
