// What is said of layers, as cards and as tables.

/** From the worst to the mildest. */
const GRADES = ["wrong", "fails", "hazard", "at-risk", "rewritten", "note"];
const ROWS_SHOWN = 12;

/** Lower is worse. A cause comes before what only follows from it. */
function rank(remark) {
  return GRADES.indexOf(remark.grade) + (remark.is_consequence ? 2.5 : 0);
}

function worstGrade(node) {
  return GRADES.find((grade) => node.remarks.some((remark) => remark.grade === grade));
}

/** `lines` stand in for the remark's own message. */
function remarkCard(remark, lines = html("p", {}, prose(remark.message))) {
  const aside = (label, text) =>
    text && html("p", { class: "aside" }, html("b", {}, label), html("span", {}, prose(text)));
  return html(
    "article",
    { class: `remark grade-${remark.grade}` },
    html("h3", {}, html("span", { class: "grade" }, remark.grade), html("code", {}, remark.rule)),
    lines,
    aside("Fix", remark.fix),
    aside("Cure", remark.cure),
    aside("Doubt", remark.doubt),
  );
}

/** One card for each rule, with one line for each message. */
function ruleCards(issues) {
  const line = (same) => {
    const nodes = same.map((issue) => issue.node).filter(isPresent);
    return html("p", {}, nodes.length > 0 && nodeLinks(0, nodes), prose(same[0].remark.message));
  };
  const card = (same) =>
    remarkCard(same[0].remark, few([...groupBy(same, (it) => it.remark.message).values()], 3, line));
  const byRule = groupBy(issues, ({ remark }) => [remark.grade, remark.rule, remark.fix, remark.cure].join());
  return html(
    "div",
    { class: "remarks" },
    [...byRule.values()].sort((a, b) => rank(a[0].remark) - rank(b[0].remark)).map(card),
  );
}

function findingsSection() {
  const notes = report.issues.filter((issue) => issue.remark.grade === "note");
  const faults = report.issues.filter((issue) => issue.remark.grade !== "note");
  const title = { compare: "What is wrong", fit: "What remains" }[report.command] ?? "Findings";
  const folded =
    notes.length > 0 && html("details", {}, html("summary", {}, count(notes.length, "note")), ruleCards(notes));
  return report.issues.length > 0 && section(title, null, faults.length > 0 && ruleCards(faults), folded);
}

function tableSection({ title, basis, headings, rows }) {
  const columns = headings.map((text) => ({ name: text.replace(/^>/, ""), class: text.startsWith(">") && "number" }));
  const content = ({ text, code, nodes }) => {
    if (nodes) return nodes.length > 0 && nodeLinks(0, nodes, 2);
    return code ? html("code", {}, code) : text && html("span", {}, prose(text));
  };
  const cell = (value, at) =>
    html("td", { class: columns[at].class, "data-label": columns[at].name }, content(value) || null);
  const row = (cells) => html("tr", {}, cells.map(cell));
  const head = html(
    "tr",
    {},
    columns.map((column) => html("th", { class: column.class, scope: "col" }, column.name)),
  );
  const table = html(
    "table",
    { class: "stacking" },
    html("thead", {}, head),
    html("tbody", {}, few(rows, ROWS_SHOWN, row)),
  );
  return rows.length > 0 && section(title, basisTag(basis), html("div", { class: "card" }, table));
}
