// What the scripts share.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function onLine(link, act) {
  const handle = (event) => {
    const line = event.target.closest(`tr[data-${link}]`);
    if (line && (event.type === "click" || event.key === "Enter")) act(line);
  };
  for (const type of ["click", "keydown"]) document.addEventListener(type, handle);
}

function onPaper(before, after) {
  addEventListener("beforeprint", before);
  addEventListener("afterprint", after);
  matchMedia("print").addEventListener("change", (query) => (query.matches ? before : after)());
}

for (const picture of document.querySelectorAll(".picture")) {
  picture.onclick = (event) => event.target.closest("[data-unit]") || picture.classList.toggle("whole");
}

// A cell's leading number, as a sign and a logarithm, since p-values go below the smallest float.
function magnitude(text) {
  const found = /^[<>]?([-+]?(?:\d[\d,]*\.?\d*|Inf))(?:e([-+]?\d+))?/i.exec(text.replace("−", "-"));
  if (!found) return null;
  const value = Number(found[1].replaceAll(",", "").replace(/Inf/i, "Infinity"));
  return value && Math.sign(value) * (1e9 + Math.log10(Math.abs(value)) + Number(found[2] ?? 0));
}

// An apostrophe keeps a spreadsheet from running text as a formula.
function csvField(value) {
  let text = String(value ?? "");
  if (/^\s*[=+\-@\t\r]/.test(text) && !/^[-+]?([\d.,]+(e[-+]?\d+)?%?|Inf)$/i.test(text)) text = `'${text}`;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

// Tables: sort, search and save. The page shows as many lines at a time as it was written with.
document.querySelectorAll(".table:not(.plain)").forEach(async (box) => {
  const { link, packed } = box.dataset;
  const body = box.querySelector("tbody");
  const heads = [...box.querySelectorAll("th")];
  const numeric = heads.map((head) => head.classList.contains("n"));
  const records = [...body.rows].map((line) => ({ line, cells: [...line.cells].map((cell) => cell.textContent) }));
  const most = records.length;
  const [names, columns, keys] = packed ? await unpack(packed) : [heads.map((head) => head.textContent)];
  const rounded = (value) => (typeof value === "number" ? +value.toPrecision(7) : value);
  columns?.[0].forEach((_, row) => {
    const values = columns.map((column) => column[row]);
    records[row] ??= { cells: values.map((value) => String(rounded(value) ?? "n/a")), key: keys[row] };
    records[row].values = values;
  });
  let [sorted, found] = [records, records];

  function lineOf(record) {
    if (record.line) return record.line;
    record.line = make("tr", {}, ...record.cells.map((text, at) => make("td", { className: numeric[at] ? "n" : "" }, text)));
    if (link) Object.assign(record.line, { tabIndex: 0 }).dataset[link] = record.key;
    return record.line;
  }

  // Rows whose first cell is the very text sought come first, so that "12" finds row 12.
  function show() {
    const sought = search.value.trim().toLowerCase();
    const isExact = (record) => record.cells[0].toLowerCase() === sought;
    found = sorted.filter((record) => (record.text ??= record.cells.join("\n").toLowerCase()).includes(sought));
    if (sought) found.sort((a, b) => isExact(b) - isExact(a));
    body.replaceChildren(...found.slice(0, most).map(lineOf));
    const [n, all] = [found.length, records.length].map((size) => size.toLocaleString("en"));
    tally.textContent = `${sought ? `${n} of ` : ""}${all} rows${found.length > most ? `; the first ${most} are shown` : ""}`;
    tally.classList.toggle("partial", Math.min(found.length, most) < records.length);
  }

  // Clicks go round: rising, falling, and as written. Cells with no number stay last.
  function sortBy(at) {
    const order = { null: "ascending", ascending: "descending" }[heads[at].getAttribute("aria-sort")];
    for (const head of heads) head.removeAttribute("aria-sort");
    if (order) heads[at].setAttribute("aria-sort", order);
    const sign = { ascending: 1, descending: -1 }[order] ?? 0;
    const { compare } = new Intl.Collator("en", { numeric: true });
    const keyed = records.map((record) => ({ record, text: record.cells[at], size: magnitude(record.cells[at]) }));
    const byNumber = keyed.some(({ size }) => size !== null) &&
      (numeric[at] || keyed.every(({ size, text }) => size !== null && !/^[\d,]+[^\d,.%e ]/.test(text)));
    keyed.sort((a, b) => sign && (byNumber
      ? (a.size === null) - (b.size === null) || sign * (a.size - b.size || 0)
      : sign * compare(a.text, b.text)));
    sorted = keyed.map(({ record }) => record);
    show();
  }

  function save() {
    const bare = (text, at) => (numeric[at] ? text.replace(/(?<=\d),(?=\d{3})/g, "") : text);
    const lines = [names, ...found.map((record) => record.values ?? record.cells.map(bare))];
    const text = `\ufeff${lines.map((line) => line.map(csvField).join(",")).join("\r\n")}\r\n`;
    const title = box.closest("section").querySelector("h2").textContent;
    const download = `${title.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-")}.csv`;
    make("a", { download, href: URL.createObjectURL(new Blob([text], { type: "text/csv" })) }).click();
  }

  const search = make("input", { type: "search", placeholder: "Find", ariaLabel: "Find in the table", oninput: show });
  const tally = make("output", {});
  const tools = make("div", { className: "tools" }, make("button", { onclick: save }, "Download CSV"));
  if (records.length > 10) tools.prepend(search, tally);
  box.querySelector(".scroll")[records.length > 10 ? "before" : "after"](tools);
  if (records.length > 2) {
    heads.forEach((head, at) => head.append(make("button", { onclick: () => sortBy(at) }, ...head.childNodes)));
  }
  show();
});
