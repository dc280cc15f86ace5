// A forward search: select a row everywhere at once, and move through the steps.
{
  // Lines that a search of the table hides keep their state too.
  const lines = new Map([...document.querySelectorAll("tr[data-unit]")].map((line) => [line.dataset.unit, line]));
  const marks = document.querySelectorAll("[data-unit]");
  const heads = document.querySelectorAll("[data-link=unit] th");
  let chosen = null;

  // Only the table scrolls, so that the picture stays under the pointer.
  function bringIntoTable(line) {
    const table = line.closest(".scroll");
    const below = line.getBoundingClientRect().top - table.getBoundingClientRect().top;
    const room = table.clientHeight - line.offsetHeight;
    if (below < line.offsetHeight || below > room) table.scrollBy(0, below - room / 2);
  }

  function choose(unit) {
    chosen = unit === chosen ? null : unit;
    document.body.classList.toggle("has-selection", chosen !== null);
    for (const element of marks) {
      element.classList.toggle("selected", element.dataset.unit === chosen);
    }
    const line = lines.get(chosen);
    const label = line?.cells[0].textContent;
    if (line?.isConnected) bringIntoTable(line);
    for (const note of document.querySelectorAll(".chosen")) {
      note.textContent = label === undefined ? "" : `Following row ${label}`;
      const facts = [...line?.cells ?? []].map((cell, at) => cell.textContent && make(
        "span", {}, make("bdi", {}, heads[at].textContent), " ", make("strong", {}, make("bdi", {}, cell.textContent))));
      note.parentNode.querySelector(".values").replaceChildren(...facts.slice(1));
    }
  }

  // A thin curve is hard to hit, so each gets a wide, invisible twin.
  for (const curve of document.querySelectorAll("g[data-unit] > path")) {
    const grip = curve.cloneNode();
    grip.removeAttribute("style");
    grip.classList.add("grip");
    curve.after(grip);
  }

  document.addEventListener("click", (event) => {
    const unit = event.target.closest("[data-unit]")?.dataset.unit;
    if (unit) choose(unit);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") choose(null);
    if (event.key === "Enter" && event.target.dataset.unit) choose(event.target.dataset.unit);
  });
}

for (const slider of document.querySelectorAll(".slider")) {
  const [steps, descriptions, switches] = ["steps", "descriptions", "switches"].map(
    (name) => JSON.parse(slider.getAttribute(`data-${name}`)));
  const input = slider.querySelector("input");
  const section = slider.closest("section");

  // Each panel holds an invisible rectangle that spans its first step to its last.
  const tracks = [...section.querySelectorAll("g[data-steps]")].map((group) => {
    const [first, last] = group.dataset.steps.split("-").map(Number);
    const cursor = document.createElementNS(group.namespaceURI, "path");
    cursor.classList.add("cursor");
    group.ownerSVGElement.append(cursor);
    return { first, last, group, cursor };
  });

  const marks = [...section.querySelectorAll("tr[data-unit], use[data-unit], use[data-row]")];
  const fills = marks.map((mark) => mark.tagName === "use" && getComputedStyle(mark).fill);
  marks.forEach((mark, at) => fills[at] && (mark.style.color = fills[at]));

  function show() {
    const m = steps[input.value];
    slider.querySelector("output").textContent = descriptions[input.value];
    input.setAttribute("aria-valuetext", `m = ${m}`);
    for (const { first, last, group, cursor } of tracks) {
      const box = group.getBBox();
      const x = box.x + (box.width * (m - first)) / Math.max(last - first, 1);
      cursor.setAttribute("d", m >= first && m <= last ? `M${x} ${box.y}v${box.height}` : "");
    }
    for (const mark of marks) {
      const passed = switches[mark.dataset.unit ?? mark.dataset.row]?.filter((step) => step <= m);
      mark.classList.toggle("outside", passed?.length % 2 === 0);
    }
  }

  input.addEventListener("input", show);
  addEventListener("resize", show); // a picture that was hidden had no size
  show();
}
