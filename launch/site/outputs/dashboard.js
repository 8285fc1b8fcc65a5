// Keeps the page live. The server writes the panels, and this draws the cameras' shots. Users' text reaches it
// only as HTML that the server has escaped, or as words for a canvas.
"use strict";

const POLL_MS = 150, QUIET_POLL_MS = 1000, PATIENCE_MS = 6000, RANK_COLOURS = 8;
const byId = (id) => document.getElementById(id);
const wall = byId("wall"), zoom = byId("zoom");
const shots = new Map(); // the latest of each source, with its decoded picture
const inView = new Set(); // of figures
const style = getComputedStyle(document.documentElement);
const rankColours = [...Array(RANK_COLOURS + 1).keys()].map((i) => style.getPropertyValue(`--rank${i - 1}`).trim());
const sourceOf = (figure) => Number(figure.dataset.source);
let zoomed = null; // a figure of the wall
let serial = 0, panelsAt = performance.now();

function drawRegions(pen, shot, place, line) {
  pen.lineWidth = line;
  pen.setLineDash(shot.objects ? [4 * line, 2 * line] : []);
  for (const [x, y, width, height, rank] of shot.regions) {
    pen.strokeStyle = pen.fillStyle = rankColours[rank < 0 ? 0 : 1 + (rank % RANK_COLOURS)];
    pen.globalAlpha = shot.objects ? 0.12 : 0.2;
    pen.fillRect(...place(x, y, width, height));
    pen.globalAlpha = 1;
    pen.strokeRect(...place(x, y, width, height));
  }
  pen.setLineDash([]);
}

function drawObjects(pen, shot, place, line, textSize) {
  pen.lineWidth = line;
  pen.font = `600 ${textSize}px system-ui, sans-serif`;
  for (const [x, y, width, height, colour, name] of shot.objects ?? []) {
    const [left, top, ...size] = place(x, y, width, height);
    pen.strokeStyle = pen.fillStyle = colour;
    pen.strokeRect(left, top, ...size);
    if (!textSize) continue;
    const plate = [pen.measureText(name).width + textSize / 2, textSize * 1.3];
    const corner = [Math.max(0, Math.min(left - line / 2, pen.canvas.width - plate[0])), Math.max(0, top - plate[1])];
    pen.fillRect(...corner, ...plate);
    pen.fillStyle = "#fff6"; // so that black letters read on any hue
    pen.fillRect(...corner, ...plate);
    pen.fillStyle = "#000";
    pen.fillText(name, corner[0] + textSize / 4, corner[1] + textSize);
  }
}

function draw(canvas, shot, cssWidth, cssHeight) {
  const dots = devicePixelRatio, width = Math.round(cssWidth * dots), height = Math.round(cssHeight * dots);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const pen = canvas.getContext("2d");
  pen.clearRect(0, 0, width, height);
  if (!shot) return;
  const scale = Math.min(width / shot.width, height / shot.height);
  const left = (width - shot.width * scale) / 2, top = (height - shot.height * scale) / 2;
  const place = (x, y, w, h) => [left + x * scale, top + y * scale, w * scale, h * scale];
  if (shot.picture) pen.drawImage(shot.picture, ...place(0, 0, shot.width, shot.height));
  if (byId("show-regions").checked) drawRegions(pen, shot, place, dots * (cssWidth > 600 ? 1.5 : 1));
  const hasRoom = cssWidth >= 240 && shot.objects?.length <= cssWidth / 30;
  if (byId("show-objects")?.checked)
    drawObjects(pen, shot, place, dots * (cssWidth > 200 ? 2 : 1), hasRoom ? dots * (cssWidth > 600 ? 13 : 10) : 0);
}

function drawFigure(figure) {
  const canvas = figure.firstChild, shot = shots.get(sourceOf(figure));
  draw(canvas, shot, canvas.clientWidth, canvas.clientHeight);
  if (figure !== zoomed) return;
  const large = zoom.querySelector("canvas");
  if (shot) zoom.style.setProperty("--shape", shot.width / shot.height);
  draw(large, shot, large.clientWidth, large.clientHeight);
}

const figuresOnScreen = () => new Set(zoomed ? [...inView, zoomed] : inView);
const redraw = () => figuresOnScreen().forEach(drawFigure);

const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting && target.isConnected) inView.add(target), drawFigure(target);
    else inView.delete(target);
  }
});

// The fewest columns with which the wall fits most of the window, in the shape that most cameras have.
function arrange() {
  const words = byId("find").value.toLowerCase();
  let count = 0;
  for (const figure of wall.children) {
    figure.hidden = !figure.querySelector("bdi").textContent.toLowerCase().includes(words);
    count += !figure.hidden;
  }
  const shapes = [...shots.values()].map((shot) => shot.width / shot.height).sort((a, b) => a - b);
  const shape = Math.min(Math.max(shapes[shapes.length >> 1] ?? 16 / 9, 1), 2.4);
  const width = wall.clientWidth, room = Math.max(innerHeight * 0.66, 360);
  let columns = 1;
  while (columns < count && width / (columns + 1) >= 92 && (Math.ceil(count / columns) * width) / columns / shape > room)
    columns++;
  const layout = `--columns: ${columns}; --shape: ${shape}`;
  wall.classList.toggle("dense", width / columns < 170);
  if (wall.dataset.layout === `${layout} ${width}`) return;
  wall.dataset.layout = `${layout} ${width}`;
  wall.style.cssText = layout;
  redraw();
}

function captionZoom() {
  const large = zoom.firstChild;
  large.className = zoomed.className;
  large.lastChild.replaceWith(zoomed.lastChild.cloneNode(true));
}

function renewWall(fresh) {
  const wanted = [...fresh.children], ids = new Set(wanted.map((figure) => figure.id));
  for (const figure of [...wall.children].filter(({ id }) => !ids.has(id))) {
    if (figure === zoomed) zoom.close();
    watcher.unobserve(figure);
    inView.delete(figure);
    shots.get(sourceOf(figure))?.picture?.close();
    shots.delete(sourceOf(figure));
    figure.remove();
  }
  wanted.forEach((figure, place) => {
    const old = wall.children[place];
    if (old?.id !== figure.id) {
      watcher.observe(wall.insertBefore(figure, old ?? null));
      return;
    }
    old.className = figure.className;
    old.lastChild.replaceWith(figure.lastChild);
  });
  if (zoomed) captionZoom();
  arrange();
}

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

function writeTimes() {
  for (const time of document.querySelectorAll("time")) time.textContent = clock.format(time.dataset.seconds * 1000);
}

function renewPanels(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  for (const panel of [...template.content.children]) {
    if (panel.id === "wall") renewWall(panel);
    else byId(panel.id)?.replaceWith(panel);
  }
  writeTimes();
  panelsAt = performance.now();
}

async function takeShot({ jpeg, ...shot }) {
  if (jpeg) {
    const text = atob(jpeg), bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    shot.picture = await createImageBitmap(new Blob([bytes]));
  }
  shots.get(shot.source)?.picture?.close();
  shots.set(shot.source, shot);
}

// The homes take shots only of the cameras that somebody sees, and only as large as they are seen.
function describeView() {
  const figures = zoomed ? [zoomed] : [...inView];
  if (!figures.length) return {};
  const sources = figures.map(sourceOf), canvas = (zoomed ? zoom : figures[0]).querySelector("canvas");
  return { first: Math.min(...sources), last: Math.max(...sources), side: canvas.clientWidth };
}

async function poll() {
  const view = describeView();
  // A page's own address may hold a password, which fetch refuses.
  const url = new URL("api/dashboard", location.origin + location.pathname);
  url.search = new URLSearchParams({ after: serial, ...view });
  const answer = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!answer.ok) throw new Error(answer.statusText);
  const posts = (await answer.text()).split("\n").slice(0, -1).map((line) => JSON.parse(line));
  // The first answer may hold panels that were made for somebody long ago.
  if (serial) posts.filter((post) => post.html).forEach((post) => renewPanels(post.html));
  serial = answer.headers.get("Serial");
  const fresh = posts.filter((post) => !post.html), isFirst = !shots.size;
  await Promise.all(fresh.map(takeShot));
  if (isFirst && fresh.length) arrange();
  const sources = new Set(fresh.map((shot) => shot.source));
  for (const figure of figuresOnScreen()) if (sources.has(sourceOf(figure))) drawFigure(figure);
  return view.side ? POLL_MS : QUIET_POLL_MS / 2;
}

// A hidden tab asks for nothing, and so costs the job nothing.
async function follow() {
  let pause = QUIET_POLL_MS;
  if (document.hidden) panelsAt = performance.now();
  else pause = await poll().catch(() => QUIET_POLL_MS);
  byId("offline").hidden = performance.now() - panelsAt < PATIENCE_MS;
  setTimeout(follow, pause);
}

function openZoom({ target }) {
  zoomed = target.closest(".camera");
  if (!zoomed) return;
  zoom.style.setProperty("--shape", 16 / 9);
  captionZoom();
  zoom.showModal();
  drawFigure(zoomed);
}

if (wall) {
  for (const figure of wall.children) watcher.observe(figure);
  wall.addEventListener("click", openZoom);
  wall.addEventListener("keydown", (event) => event.key === "Enter" && (event.preventDefault(), openZoom(event)));
  zoom.addEventListener("click", () => zoom.close());
  zoom.addEventListener("close", () => (zoomed = null));
  byId("site").addEventListener("input", () => (arrange(), redraw()));
  addEventListener("resize", arrange);
  arrange();
}
writeTimes();
setTimeout(follow, 50); // by when the observer knows what is in view
