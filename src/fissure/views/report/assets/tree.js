// The tree: select, fold, pan and zoom. Lengths are in the drawing's own units.
for (const tree of document.querySelectorAll(".tree")) {
  const { sideways, origin, nodes: list } = JSON.parse(tree.dataset.layout);
  const nodes = new Map(list.map((node) => [node.id, node]));
  const root = list[0];
  const viewport = tree.querySelector(".viewport");
  const svg = viewport.querySelector("svg");
  const { width, height } = svg.viewBox.baseVal;
  const point = (across, along) => (sideways ? `${along} ${across}` : `${across} ${along}`);
  const shownChildren = (node) => (node.folded ? [] : node.children.map((id) => nodes.get(id)));
  let selected = root;
  let scale = 1;
  const undrawn = tree.querySelector(".undrawn");

  for (const node of list) {
    node.group = svg.querySelector(`[data-node="${node.id}"]`);
    node.edge = svg.querySelector(`[data-edge="${node.id}"]`);
    if (!node.children.length) {
      tree.querySelector(`[data-detail="${node.id}"]`)?.classList.add("tip");
      continue;
    }
    const handle = document.createElementNS(svg.namespaceURI, "g");
    handle.classList.add("fold");
    handle.setAttribute("transform", `translate(${point(node.centre, node.end + 3)})`);
    handle.innerHTML = '<circle r="5.5"/><path d="M-3 0h6"/>';
    node.group.append(handle);
  }

  // As in the drawing, a subtree has a band of its own, and a parent sits between its children.
  function measure(node) {
    node.below = shownChildren(node).reduce((sum, child) => sum + measure(child), 0);
    return (node.band = Math.max(node.breadth, node.below));
  }

  function place(node, start) {
    const children = shownChildren(node);
    let next = start + (node.band - node.below) / 2;
    for (const child of children) {
      place(child, next);
      next += child.band;
    }
    const n = children.length;
    const middle = n ? (children[(n - 1) >> 1].at + children[n >> 1].at) / 2 : start;
    const half = node.breadth / 2;
    node.at = Math.min(Math.max(middle, start + half), start + node.band - half);
    node.group.setAttribute("transform", `translate(${point(node.at - node.centre, 0)})`);
    node.group.classList.remove("away");
    node.edge?.classList.remove("away");
    for (const child of children) {
      const { bus } = node;
      const radius = Math.min(7, Math.abs(child.at - node.at) / 2);
      const turn = Math.sign(child.at - node.at) * radius;
      const bend = (across, end) => `Q${point(across, bus)} ${end}`;
      child.edge.firstElementChild.setAttribute("d",
        `M${point(node.at, node.end)}L${point(node.at, bus - radius)}` +
        bend(node.at, point(node.at + turn, bus)) + `L${point(child.at - turn, bus)}` +
        bend(child.at, point(child.at, bus + radius)) + `L${point(child.at, child.start)}`);
    }
  }

  const fullBand = measure(root);

  function redraw() {
    for (const node of list) {
      node.group.classList.add("away");
      node.edge?.classList.add("away");
      node.group.classList.toggle("folded", Boolean(node.folded));
      node.group.querySelector(".fold path")?.setAttribute("d", node.folded ? "M-3 0h6M0-3v6" : "M-3 0h6");
    }
    const saved = fullBand - measure(root);
    place(root, origin);
    svg.querySelector("[data-part=foot]")?.setAttribute("transform", `translate(${point(-saved, 0)})`);
    svg.setAttribute("viewBox", `0 0 ${width} ${sideways ? height - saved : height}`);
  }

  function select(node) {
    selected = node;
    for (const element of document.querySelectorAll("[data-node].selected, [data-edge].selected")) {
      element.classList.remove("selected");
    }
    for (const element of document.querySelectorAll(`[data-node="${node.id}"]`)) {
      element.classList.add("selected");
    }
    for (let above = node; above; above = nodes.get(above.parent)) above.edge?.classList.add("selected");
    for (const detail of tree.querySelectorAll("[data-detail]")) {
      detail.hidden = Number(detail.dataset.detail) !== node.id;
    }
    undrawn.hidden = true;
  }

  // A leaf under a dashed node is not drawn, so its line of the table stands in for its details.
  function showLine(line) {
    const id = Number(line.dataset.node);
    const node = nodes.get(id) ?? list.find((tip) => tip.undrawn?.includes(id));
    if (!node) return;
    reveal(node);
    tree.scrollIntoView({ block: "nearest" });
    line.classList.add("selected");
    if (node.id === id) return;
    const facts = [...line.closest("table").rows[0].cells].map((name, at) => make(
      "tr", {}, make("th", {}, name.textContent), make("td", {}, ...line.cells[at].cloneNode(true).childNodes)));
    undrawn.replaceChildren(
      make("h3", {}, `Node ${id}`), make("p", {}, `It lies under the dashed node ${node.id}.`), make("table", {}, ...facts));
    for (const detail of undrawn.parentNode.children) detail.hidden = detail !== undrawn;
  }

  function reveal(node) {
    for (let above = nodes.get(node.parent); above; above = nodes.get(above.parent)) above.folded = false;
    redraw();
    select(node);
    node.group.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  function fold(node) {
    node.folded = node.children.length > 0 && !node.folded;
    reveal(node);
  }

  // The point (x, y) of the viewport stays where it is.
  function zoom(to, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
    const before = svg.getBoundingClientRect().width;
    const [left, top] = [viewport.scrollLeft + x, viewport.scrollTop + y];
    scale = Math.min(Math.max(to, 0.01), 5);
    svg.style.width = `${width * scale}px`;
    const factor = (width * scale) / before;
    viewport.scrollTo(left * factor - x, top * factor - y);
  }

  const actions = {
    in: () => zoom(scale * 1.25),
    out: () => zoom(scale / 1.25),
    fit() {
      const tall = (parseFloat(getComputedStyle(viewport).maxHeight) - 2) / svg.viewBox.baseVal.height;
      zoom(Math.min((viewport.offsetWidth - 2) / width, tall, 1.5));
    },
    unfold() {
      for (const node of list) node.folded = false;
      redraw();
    },
  };

  function step(key) {
    const [up, down, back, on] = sideways ? ["Left", "Right", "Up", "Down"] : ["Up", "Down", "Left", "Right"];
    const siblings = nodes.get(selected.parent)?.children ?? [];
    const at = siblings.indexOf(selected.id);
    const ids = { [up]: selected.parent, [down]: selected.children[0], [back]: siblings[at - 1], [on]: siblings[at + 1] };
    if (nodes.has(ids[key])) reveal(nodes.get(ids[key]));
  }

  viewport.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const action = { "+": actions.in, "=": actions.in, "-": actions.out, 0: actions.fit }[event.key];
    if (action) action();
    else if (event.key.startsWith("Arrow")) step(event.key.slice(5));
    else if (event.key === " " || event.key === "Enter") fold(selected);
    else return;
    event.preventDefault();
  });

  let dragged = 0;
  viewport.addEventListener("pointerdown", () => (dragged = 0));
  svg.addEventListener("pointermove", (event) => {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;
    dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
    viewport.scrollBy(-event.movementX, -event.movementY);
  });
  viewport.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const box = viewport.getBoundingClientRect();
    zoom(scale * Math.exp(-event.deltaY / 400), event.clientX - box.left, event.clientY - box.top);
  }, { passive: false });

  const nodeAt = (event) => nodes.get(Number(event.target.closest("[data-node]")?.dataset.node));
  svg.addEventListener("click", (event) => {
    const node = nodeAt(event);
    if (node && dragged < 5) (event.target.closest(".fold") ? fold : select)(node);
  });
  for (const button of tree.querySelectorAll("[data-action]")) {
    button.addEventListener("click", actions[button.dataset.action]);
  }
  onLine("node", showLine);

  let pinch = null; // the scale for each pixel between two fingers
  viewport.addEventListener("touchstart", () => (pinch = null), { passive: true });
  viewport.addEventListener("touchmove", ({ touches: [a, b] }) => {
    if (!b) return;
    const box = viewport.getBoundingClientRect();
    const apart = Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    pinch ??= scale / apart;
    zoom(pinch * apart, (a.clientX + b.clientX) / 2 - box.left, (a.clientY + b.clientY) / 2 - box.top);
  }, { passive: true });

  // On paper the tree is unfolded and dealt out over pages, each of which holds whole cards only.
  const isWide = width > 800;
  const paper = make("div", { className: isWide ? "paper wide" : "paper" });
  viewport.after(paper);
  function dealOut() {
    const folded = list.filter((node) => node.folded);
    actions.unfold();
    const pageHeight = isWide ? 0.55 * width : 1.2 * Math.max(width, 520);
    const n = sideways ? Math.ceil(height / pageHeight) : 1;
    paper.replaceChildren(...Array.from({ length: n }, (_, page) => {
      const copy = svg.cloneNode(true);
      const own = list.filter((node) => n === 1 || Math.floor((node.centre * n) / height) === page);
      const top = page ? Math.min(...own.map((node) => node.centre - node.breadth / 2)) - 4 : 0;
      const end = page < n - 1 ? Math.max(...own.map((node) => node.centre + node.breadth / 2)) : origin + fullBand;
      for (const group of copy.querySelectorAll("[data-node]")) {
        if (!own.includes(nodes.get(Number(group.dataset.node)))) group.remove();
      }
      const cut = sideways ? origin + fullBand - end : 0;
      copy.querySelector("[data-part=foot]")?.setAttribute("transform", `translate(0 ${-cut})`);
      copy.setAttribute("viewBox", `0 ${top} ${width} ${height - cut - top}`);
      copy.style.width = "";
      return own.length ? copy : "";
    }));
    for (const node of folded) node.folded = true;
    redraw();
  }
  onPaper(dealOut, () => paper.replaceChildren());

  // A large tree opens at its root, at a size that can be read.
  actions.fit();
  const broad = (viewport.offsetWidth - 18) / width;
  if (scale < 1.1) zoom(broad < 0.95 ? 1.15 : Math.min(broad, 1.25));
  select(root);
  const across = root.centre * scale - (sideways ? viewport.clientHeight : viewport.clientWidth) / 2;
  viewport.scrollTo(sideways ? 0 : across, sideways ? across : 0);
}
