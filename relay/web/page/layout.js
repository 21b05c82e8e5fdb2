// Where each site goes on the map. Sites have no coordinates, so they are placed by how data reaches them.

const LABELLED_ROWS = 12;
const ROW = 62;
const LABEL_ROOM = 76;

const byName = (a, b) => a.site.name.localeCompare(b.site.name);

/** Each site's node by id, with `x`, `y` and `parent`; the height; and whether there is room for all names. */
export function layOut(sites, width) {
  const nodes = new Map(sites.map((site) => [site.id, { site, children: [], fed: [], linked: [] }]));
  const roots = growTrees(nodes);
  let rows = 0;
  for (const root of roots) rows = takeRows(root, rows);
  const all = [...nodes.values()];
  const columns = 1 + Math.max(0, ...all.map((node) => node.depth));
  const fitsAcross = rows <= LABELLED_ROWS && columns * LABEL_ROOM * 1.3 <= width;
  const fitsDown = columns <= LABELLED_ROWS && rows * LABEL_ROOM <= width;
  const roomy = fitsAcross || fitsDown;
  const height = roomy ? inLayers(all, width, rows, columns, fitsAcross) : inRings(all, width, rows, roots.length);
  return { nodes, height, roomy };
}

/** Trees along the paths in use, from where products enter. The rest hang from any site they are linked to. */
function growTrees(nodes) {
  const sorted = [...nodes.values()].sort(byName);
  const known = (ids) => ids.map((id) => nodes.get(id)).filter(Boolean);
  for (const node of sorted) {
    for (const source of known(node.site.sources)) source.fed.push(node);
    for (const other of known([...node.site.sources, ...node.site.standbys])) {
      other.linked.push(node);
      node.linked.push(other);
    }
  }
  const isOrigin = (node) => node.fed.length > 0 && !node.site.sources.length;
  const rank = (a, b) => isOrigin(b) - isOrigin(a) || b.fed.length - a.fed.length || b.linked.length - a.linked.length;
  const roots = [];
  for (const root of sorted.toSorted(rank)) {
    if (root.depth !== undefined) continue;
    root.depth = 0;
    roots.push(root);
    const tree = [root];
    // A small network keeps the shape of its links, so that it does not jump about as the paths change.
    for (const way of nodes.size > LABELLED_ROWS ? ["fed", "linked"] : ["linked"]) {
      for (const parent of tree) tree.push(...adopt(parent, parent[way]));
    }
  }
  return roots;
}

function adopt(parent, candidates) {
  const children = [...new Set(candidates)].filter((node) => node.depth === undefined).sort(byName);
  for (const child of children) Object.assign(child, { parent, depth: parent.depth + 1 });
  parent.children.push(...children);
  return children;
}

/** Each leaf has a row of its own, and a parent is in the middle of its children's. */
function takeRows(node, first) {
  const end = node.children.reduce((next, child) => takeRows(child, next), first) + !node.children.length;
  node.row = (first + end) / 2;
  return end;
}

function inLayers(nodes, width, rows, columns, across) {
  const height = Math.max(240, (across ? rows : columns) * ROW + 40);
  // A site that two others feed looks best between them.
  for (const node of nodes.toSorted((a, b) => a.depth - b.depth)) {
    const above = [...new Set(node.linked)].filter((other) => other.depth < node.depth);
    const isAlone = !nodes.some((other) => other !== node && other.depth === node.depth);
    if (isAlone && above.length) node.row = above.reduce((sum, other) => sum + other.row, 0) / above.length;
  }
  for (const node of nodes) {
    const [along, aside] = [(node.depth + 0.5) / columns, node.row / rows];
    node.x = width * (across ? along : aside);
    node.y = height * (across ? aside : along);
  }
  return height;
}

function inRings(nodes, width, rows, rootCount) {
  const height = Math.min(width * 1.1, 360 + 12 * Math.sqrt(nodes.length), 680);
  const ringOf = (node) => node.depth + (rootCount > 1);
  const crowds = [];
  for (const node of nodes) crowds[ringOf(node)] = (crowds[ringOf(node)] ?? 0) + 1;
  // A ring is as thick as it is crowded, and its leaves take turns at the depths within it.
  const edges = [0];
  for (const crowd of crowds.slice(1)) edges.push(edges.at(-1) + Math.sqrt(crowd) + (edges.length > 1 ? 2 : 10));
  for (const node of nodes) {
    const ring = ringOf(node);
    const inset = crowds[ring] < 30 ? 0 : (node.children.length ? 0.45 : 0) + (Math.floor(node.row) % 3) * 0.15;
    const reach = ring ? (edges[ring] - inset * Math.sqrt(crowds[ring])) / edges.at(-1) : 0;
    const angle = (2 * Math.PI * node.row) / rows;
    node.x = width / 2 + reach * (width / 2 - 24) * Math.sin(angle);
    node.y = height / 2 - reach * (height / 2 - 24) * Math.cos(angle);
  }
  return height;
}
