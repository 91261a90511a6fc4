// The tables, whose filter also picks what the charts show.
"use strict";
{
  const FIRST_ROWS = 50;
  const TABLES = { nodes: "Node", kernels: "Kernel", primitives: "Primitive" };
  const state = { table: "nodes", key: "ms", isDescending: true, showsAll: false };

  function nameCell(row) {
    const nodes = row.nodes.length > 0 &&
      `${state.table === "nodes" ? "fused with" : "for"} ${some(row.nodes, 3)}`;
    const remarks = [row.detail, nodes].filter(Boolean).join(" \u00b7 ");
    return [swatch(row.primitive), row.name,
      html("p", { class: "faint", title: row.nodes.join("\n") }, remarks)];
  }

  const COLUMNS = [
    { key: "name", cell: nameCell },
    { key: "ms", title: "Time", cell: (row) => [duration(row.ms)] },
    { key: "share", title: "Share", cell: (row) => [percent(row.share)] },
    { key: "calls", title: "Calls", cell: (row) => [row.calls.toLocaleString("en")] },
    { key: "gflops", title: "GFLOP/s", cell: (row) => [figure(row.gflops)] },
    { key: "gbps", title: "GB/s", cell: (row) => [figure(row.gbps)] },
    { key: "of_peak", title: "Of peak",
      cell: (row) => [percent(row.of_peak, 0), html("small", {}, row.bound)] },
  ];
  const classOf = ({ key }) => ({ class: key === "name" ? "" : "number" });

  /** Those that hold every word of the filter. */
  function matching(rows) {
    const words = byId("filter").value.toLowerCase().split(/\s+/);
    return rows.filter((row) => {
      row.text ??= [row.name, row.detail, ...row.nodes].join(" ").toLowerCase();
      return words.every((word) => row.text.includes(word));
    });
  }

  function sorted(rows) {
    const { key, isDescending } = state;
    const byName = new Intl.Collator("en", { numeric: true }).compare;
    const order = key === "name" ? (a, b) => byName(a.name, b.name) : (a, b) => a[key] - b[key];
    return rows.sort(isDescending ? (a, b) => order(b, a) : order);
  }

  function update(changes = {}) {
    Object.assign(state, changes);
    const all = profile[state.table];
    const rows = sorted(matching(all));
    const shown = state.showsAll ? rows : rows.slice(0, FIRST_ROWS);
    const body = document.createDocumentFragment();
    for (const row of shown) {
      body.append(html("tr", {},
        ...COLUMNS.map((column) => html("td", classOf(column), ...column.cell(row)))));
    }
    byId("rows").replaceChildren(body);
    byId("more").hidden = shown.length === rows.length;
    byId("more").textContent = `Show all ${plural(rows.length, "row")}`;

    for (const tab of byId("tabs").children)
      tab.setAttribute("aria-pressed", tab.name === state.table);
    for (const { key, title, heading } of COLUMNS) {
      heading.firstChild.textContent = title ?? TABLES[state.table];
      heading.ariaSort = key !== state.key ? null : state.isDescending ? "descending" : "ascending";
    }

    const isFiltered = rows.length < all.length;
    const sum = (key) => rows.reduce((total, row) => total + row[key], 0);
    byId("matches").textContent = !isFiltered ? plural(all.length, "row") :
      `${rows.length} of ${plural(all.length, "row")}: ${duration(sum("ms"))}, ` +
      `${percent(sum("share"))} of the time`;
    chosenSites = isFiltered ? new Set(rows.flatMap((row) => row.sites)) : null;
    drawCharts();
  }

  function button(attributes, text, onclick) {
    return Object.assign(html("button", attributes, text), { onclick });
  }

  for (const [table, title] of Object.entries(TABLES)) {
    byId("tabs").append(button({ name: table }, `By ${title.toLowerCase()}`,
      () => update({ table, showsAll: false })));
  }
  for (const column of COLUMNS) {
    const { key } = column;
    column.heading = html("th", classOf(column), button({ name: key }, "", () =>
      update({ key, isDescending: key === state.key ? !state.isDescending : key !== "name" })));
    byId("columns").append(column.heading);
  }
  byId("filter").oninput = () => update({ showsAll: false });
  byId("more").onclick = () => update({ showsAll: true });
  update();
}
