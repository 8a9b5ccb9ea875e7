// The network with its search, its filter and the details of one node.

const ZOOMS = [0.15, 0.25, 0.4, 0.6, 0.8, 1, 1.25];

class Explorer {
  view = 0;
  isList = false;
  zoom = ZOOMS.indexOf(1);
  /** Drawn when first shown. */
  panes = new Map();

  constructor() {
    this.isList = !this.nodes.some((node) => node.is_drawn);
    this.viewSwitch = switcher(
      "Network",
      report.views.map((view) => view.title),
      (view) => this.show(view, this.isList),
    );
    this.modeSwitch = switcher("Form", ["Graph", "List"], (mode) => this.show(this.view, mode === 1));
    const switches = [report.views.length > 1 && this.viewSwitch.element, !this.isList && this.modeSwitch.element];
    this.details = html("div", { "aria-live": "polite" });
    const close = html("button", { class: "close", "aria-label": "Close", onclick: () => this.close() }, "✕");
    this.inspector = html("aside", { class: "inspector", "aria-label": "Layer" }, close, this.details);
    const body = html("div", { class: "body" }, this.frame(), this.inspector);
    this.element = section("Network", switches, html("div", { class: "card" }, this.toolbar(), body));
    document.addEventListener("reveal", ({ detail }) => this.reveal(detail.view, detail.node));
    document.addEventListener("keydown", (event) => this.shortcut(event));
  }

  get nodes() {
    return report.views[this.view].nodes;
  }

  frame() {
    this.stage = html("div", {
      class: "stage",
      tabindex: 0,
      role: "application",
      "aria-label": "The network. Arrow keys move between layers.",
      onclick: ({ target }) => {
        const item = target.closest("[data-node]");
        if (item) this.select(Number(item.dataset.node), { opens: true });
      },
      onkeydown: (event) => this.move(event),
      onpointermove: (event) => this.drag(event),
    });
    const zoom = (text, name, by) => html("button", { "aria-label": name, onclick: () => this.magnify(by) }, text);
    this.zoomer = html("div", { class: "switcher zoomer" }, zoom("−", "Zoom out", -1), zoom("+", "Zoom in", 1));
    return html("div", { class: "frame" }, this.stage, this.zoomer);
  }

  toolbar() {
    const refilter = () => {
      this.filter();
      if (this.matches.length && !this.matches.includes(this.selected)) this.select(this.matches[0]);
      else this.centre();
    };
    const onkeydown = (event) => event.key === "Enter" && this.next(event.shiftKey ? -1 : 1);
    const placeholder = "Search layers, operators and rules  /";
    this.search = html("input", {
      type: "search",
      placeholder,
      "aria-label": "Search layers",
      oninput: refilter,
      onkeydown,
    });
    const all = report.views.flatMap((view) => view.nodes);
    const classes = Object.entries(CLASSES).filter(([name]) => all.some((node) => node.class === name));
    const options = [
      ["", "All layers"],
      ["remarks", "With findings"],
      ...classes.map(([name, it]) => [name, `${it.sign} ${it.label}`]),
    ];
    this.only = html(
      "select",
      { "aria-label": "Filter", onchange: refilter },
      options.map(([value, text]) => html("option", { value }, text)),
    );
    this.tally = html("span", { class: "tally", role: "status" });
    const jump = (text, name, by) => html("button", { "aria-label": name, onclick: () => this.next(by) }, text);
    const jumps = html("div", { class: "switcher" }, jump("↑", "Previous match", -1), jump("↓", "Next match", 1));
    return html("div", { class: "toolbar" }, this.search, this.only, this.tally, jumps);
  }

  /** Starts at `at`, or else at the layer last chosen, or else at the one that matters most. */
  show(view, isList, at) {
    const name = this.nodes[this.selected]?.name;
    const kept = view === this.view ? this.selected : report.views[view].nodes.find((node) => node.name === name)?.at;
    Object.assign(this, { view, isList });
    this.viewSwitch.press(view);
    this.modeSwitch.press(Number(isList));
    const key = `${view} ${isList}`;
    if (!this.panes.has(key)) this.panes.set(key, (isList ? listPane : graphPane)(this.nodes));
    this.pane = this.panes.get(key);
    this.zoomer.hidden = isList;
    fill(this.stage, this.pane.element);
    this.magnify(0);
    this.filter();
    if (this.nodes.length) this.select(at ?? kept ?? this.mostTelling());
  }

  mostTelling() {
    const flagged = (flag) => this.nodes.find((node) => node.flag === flag);
    const worst = (node) => Math.min(...node.remarks.map(rank));
    const troubled = this.nodes.filter((node) => node.remarks.some((remark) => remark.grade !== "note"));
    const times =
      report.command === "compare" ? [] : (report.charts.find((chart) => chart.view === this.view)?.bars ?? []);
    const slowest = times.toSorted((a, b) => b.value - a.value)[0];
    return (flagged("first bad") ?? troubled.sort((a, b) => worst(a) - worst(b))[0])?.at ?? slowest?.node ?? 0;
  }

  filter() {
    const [words, only] = [this.search.value.toLowerCase().split(/\s+/).filter(Boolean), this.only.value];
    const isMatch = (node) => {
      const text = [node.name, node.op, node.flag ?? "", ...node.remarks.map((remark) => remark.rule)]
        .join(" ")
        .toLowerCase();
      const isKind = !only || (only === "remarks" ? node.remarks.length > 0 : node.class === only);
      return isKind && words.every((word) => text.includes(word));
    };
    const matches = new Set(this.nodes.filter(isMatch).map((node) => node.at));
    this.pane.items.forEach((item, at) => item.classList.toggle("unmatched", !matches.has(at)));
    this.matches = [...matches];
    const layers = this.nodes.filter((node) => node.class !== "port").length;
    fill(this.tally, words.length || only ? `${matches.size} found` : count(layers, "layer"));
  }

  next(direction) {
    const ordered = direction > 0 ? this.matches : this.matches.toReversed();
    if (ordered.length) this.select(ordered.find((at) => (at - this.selected) * direction > 0) ?? ordered[0]);
  }

  /** On a narrow screen the details cover the graph, so they open only when asked for. */
  select(at, { opens = false } = {}) {
    this.selected = at;
    this.pane.element.querySelector("[aria-current]")?.removeAttribute("aria-current");
    this.pane.items[at]?.setAttribute("aria-current", "true");
    this.pane.mark(at);
    fill(this.details, inspect(this.view, this.nodes[at]));
    this.inspector.scrollTop = 0;
    if (opens) this.inspector.classList.add("open");
    this.centre({ onlyIfHidden: opens });
  }

  centre({ onlyIfHidden = false } = {}) {
    const item = this.pane.items[this.selected]?.getBoundingClientRect();
    const stage = this.stage.getBoundingClientRect();
    if (!item?.width) return;
    const cover = this.inspector.getBoundingClientRect();
    const bottom = cover.width > 0 && cover.left < stage.right - 2 ? cover.top : stage.bottom;
    const isSeen =
      item.top >= stage.top && item.bottom <= bottom && item.left >= stage.left && item.right <= stage.right;
    if (onlyIfHidden && isSeen) return;
    const across = (item.left + item.right - stage.left - stage.right) / 2;
    this.stage.scrollBy(this.isList ? 0 : across, (item.top + item.bottom - stage.top - bottom) / 2);
  }

  magnify(by) {
    this.zoom = Math.max(0, Math.min(ZOOMS.length - 1, this.zoom + by));
    if (!this.isList) this.pane.element.style.zoom = ZOOMS[this.zoom];
    if (by) this.centre();
  }

  /** A finger scrolls by itself. */
  drag({ pointerType, buttons, target, movementX, movementY }) {
    if (pointerType === "mouse" && buttons === 1 && target.closest(".graph"))
      this.stage.scrollBy(-movementX, -movementY);
  }

  move(event) {
    if (event.key === "Enter") this.select(this.selected, { opens: true });
    else if (event.key.startsWith("Arrow"))
      this.select(this.pane.step(this.selected, event.key) ?? this.selected, { opens: true });
    else return;
    this.stage.focus({ preventScroll: true });
    event.preventDefault();
  }

  shortcut(event) {
    if (event.key === "Escape") this.close();
    if (event.key !== "/" || event.target === this.search) return;
    event.preventDefault();
    this.element.scrollIntoView();
    this.search.focus({ preventScroll: true });
  }

  close() {
    this.inspector.classList.remove("open");
  }

  /** A filter that would hide the node is cleared. */
  reveal(view, at) {
    this.inspector.classList.add("open");
    if (view !== this.view || !this.matches.includes(at)) this.search.value = this.only.value = "";
    this.show(view, this.isList || !report.views[view].nodes[at].is_drawn, at);
    this.element.scrollIntoView({ block: "nearest" });
    this.stage.focus({ preventScroll: true });
  }
}
