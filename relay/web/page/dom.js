// Building and updating the document. Strings only ever become text nodes and attribute values.

export const byId = (id) => document.getElementById(id);

function builder(namespace) {
  return (description, attributes, ...children) => {
    const [tag, ...classes] = description.split(".");
    const node = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes ?? {})) {
      if (value != null) node.setAttribute(name, value);
    }
    if (classes.length) node.classList.add(...classes);
    node.append(...present(children));
    return node;
  };
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

export const html = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

/** Make these the parent's children. Nodes are changed in place, so that focus and selection survive. */
export function show(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const before = [...parent.childNodes];
  wanted.forEach((node, index) => (before[index] ? reshape(before[index], node) : parent.append(node)));
  for (const node of before.slice(wanted.length)) node.remove();
}

function reshape(node, model) {
  if (node.isEqualNode(model)) return;
  if (node.nodeName !== model.nodeName || node instanceof Text) return node.replaceWith(model);
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) node.setAttribute(name, value);
  show(node, [...model.childNodes]);
}

/** Each column is a heading, a function from a row to its cell, and any classes, like ".number". */
export function table(columns, rows, whenEmpty) {
  if (!rows.length) return whenEmpty ? html("p.empty", null, whenEmpty) : null;
  const cells = (row) => columns.map(([, cell, classes = ""]) => html(`td${classes}`, null, cell(row)));
  const headings = columns.map(([heading, , classes = ""]) => html(`th${classes}`, { scope: "col" }, heading));
  return html(
    "table",
    null,
    html("thead", null, html("tr", null, headings)),
    html("tbody", null, rows.map((row) => html("tr", null, cells(row)))),
  );
}

export const badge = (level, words) => html("span.dot", { class: level }, words);
export const remark = (words) => (words ? html("small", null, words) : null);

export function onResize(element, redraw) {
  new ResizeObserver(() => requestAnimationFrame(redraw)).observe(element);
}
