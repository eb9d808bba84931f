// The controls. The form holds what is chosen, so a choice made while the page loads counts like any other.
const NARROWEST_WINDOW = 0.01; // of the first one
const FRAME_MILLISECONDS = 200;
const form = byId("controls");
const view = {
  get layer() { return layers[form.querySelector("[name=layer]:checked").value]; },
  get frame() { return byId("frame")?.valueAsNumber ?? 0; },
  get crosshair() { return byId("crosshair").checked; },
  // Of a pane, in mm.
  get width() { return Math.max(...grid.shape.map((count, axis) => count * grid.voxel[axis])) / 2 ** byId("zoom").valueAsNumber; },
};
const slices = [2, 1, 0].map((across) => new Slice(across, view));
let render = null;

// Layers that begin with one window keep one, so that they can be compared.
for (const layer of layers) layer.shared = layers.find((other) => `${other.window} ${other.unit}` === `${layer.window} ${layer.unit}`).shared ?? {};

function reset() {
  for (const layer of layers) layer.shared.window = layer.window;
  byId("zoom").value = 0;
  Object.assign(view, { cursor: grid.shape.map((count) => Math.floor(count / 2)), centre: grid.shape.map((count) => count / 2), ruler: null });
}

const inSight = (axis) => view.width / grid.voxel[axis] / 2; // voxels to each side of the centre

function centreOn(place) {
  view.centre = grid.shape.map((count, axis) => {
    const half = Math.min(inSight(axis), count / 2);
    return clamp(place[axis], half, count - half);
  });
}

function moveCursor(axis, index) {
  view.cursor[axis] = clamp(Math.floor(index), 0, grid.shape[axis] - 1);
  const [at, slack] = [view.cursor[axis] + 0.5, Math.max(inSight(axis) - 0.5, 0)];
  centreOn(view.centre.with(axis, clamp(view.centre[axis], at - slack, at + slack)));
}

const firstWidth = () => view.layer.window[1] - view.layer.window[0];

function showWindow() {
  const { layer } = view;
  const [[low, high], [least, most], first] = [layer.shared.window, layer.range, firstWidth()];
  const alike = layers.filter((other) => other.shared === layer.shared).flatMap((other) => [...other.range, ...other.window]);
  const [bottom, top] = [Math.min(...alike), Math.max(...alike)];
  const withUnit = (value) => `${short(value)} ${layer.unit}`;
  // Both sliders are finest near the first window, since metal can stretch the range a hundredfold.
  const along = (level) => Math.asinh(level / first);
  Object.assign(byId("level"), { min: along(bottom), max: along(top), value: along((low + high) / 2) });
  byId("level").disabled = layer.diverges; // its white stays at 0
  Object.assign(byId("window"), { min: Math.log(NARROWEST_WINDOW * first), max: Math.log(2 * (top - bottom)), value: Math.log(high - low) });
  for (const [id, value] of [["level", (low + high) / 2], ["window", high - low]]) {
    byId(`${id}-value`).textContent = byId(id).ariaValueText = withUnit(value);
  }
  byId("colours").getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(layer.palette), 256), 0, 0);
  const [below, above] = [least < low - layer.step, most > high + layer.step];
  byId("low").textContent = `${below ? "≤ " : ""}${withUnit(low)}`;
  byId("high").textContent = `${above ? "≥ " : ""}${withUnit(high)}`;
  byId("range").textContent = `Values run from ${short(least)} to ${withUnit(most)}.${below || above ? " Those past the window have its end colours." : ""}`;
}

function showReadout() {
  const place = view.cursor.map((index, axis) => millimetres(axis, index + 0.5));
  // A field's steps count from its default value. It is left alone while that holds, since someone may be typing.
  place.forEach((mm, axis) => {
    const field = byId("xyz"[axis]);
    if (field.defaultValue !== String(mm) || field !== document.activeElement) field.value = field.defaultValue = mm;
  });
  byId("place").textContent = `${place.join(", ")} mm`;
  layers.forEach((layer, number) => {
    byId(`value-${number}`).textContent = `${short(layer.values[offsetOf(view.cursor, view.frame)])} ${layer.unit}`;
    document.querySelectorAll(".about p")[number].classList.toggle("shown", layer === view.layer);
  });
  const sides = view.ruler?.slice.axes.map((axis, up) => (view.ruler.ends[1][up] - view.ruler.ends[0][up]) * grid.voxel[axis]);
  byId("length").textContent = sides ? `${short(Math.hypot(...sides))} mm` : byId("ruler").checked ? "drag on a slice" : "off";
  byId("zoom-value").textContent = `${short(2 ** byId("zoom").valueAsNumber)} ×`;
  if (frames) byId("frame-value").textContent = frames[view.frame];
}

// A slow rendering skips to the latest view, and does not hold up the slices.
let isRendering = false;
let isStale = false;
async function showRendering() {
  isStale = true;
  if (!render || isRendering) return;
  for (isRendering = true; isStale; ) {
    await new Promise((resolve) => setTimeout(resolve, FRAME_MILLISECONDS / 2));
    isStale = false;
    await render(view);
  }
  isRendering = false;
}

function show() {
  showWindow();
  showReadout();
  for (const slice of slices) slice.draw();
  showRendering();
}

function zoomBy(steps) {
  byId("zoom").valueAsNumber += steps * byId("zoom").step;
  centreOn(view.cursor.map((index) => index + 0.5));
}

function listenToForm() {
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = ({ target }) => {
    if (target.type === "number") return; // it may be half typed
    const [low, high] = view.layer.shared.window;
    const level = target.id === "level" ? firstWidth() * Math.sinh(target.valueAsNumber) : (low + high) / 2;
    const width = target.id === "window" ? Math.exp(target.valueAsNumber) : high - low;
    if (["level", "window"].includes(target.id)) view.layer.shared.window = [level - width / 2, level + width / 2];
    if (target.id === "zoom") zoomBy(0);
    if (target.id === "ruler") view.ruler = null;
    show();
  };
  [..."xyz"].map(byId).forEach((field, axis) => {
    field.step = grid.voxel[axis];
    field.onchange = () => {
      if (Number.isFinite(field.valueAsNumber)) moveCursor(axis, (field.valueAsNumber - grid.corner[axis]) / grid.voxel[axis]);
      show();
    };
  });
  byId("reset-view").onclick = () => {
    reset();
    show();
  };
}

function listenToSlice(slice) {
  const { canvas, axes, across } = slice;
  let grabbed = null;
  canvas.onpointerdown = (event) => {
    if (event.button || !slice.isUnder(event)) return;
    grabbed = slice.placeOf(event);
    canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove(event);
  };
  canvas.onlostpointercapture = () => (grabbed = null);
  canvas.onpointermove = (event) => {
    if (!grabbed) return;
    const place = slice.placeOf(event);
    if (event.shiftKey) centreOn(view.centre.map((at, axis) => (axis === across ? at : at + grabbed[axes.indexOf(axis)] - place[axes.indexOf(axis)])));
    else if (byId("ruler").checked) view.ruler = { slice, ends: [grabbed, place] };
    else axes.forEach((axis, up) => moveCursor(axis, place[up]));
    show();
  };
  canvas.onkeydown = (event) => {
    const moves = { ArrowRight: [axes[0], 1], ArrowLeft: [axes[0], -1], ArrowUp: [axes[1], 1], ArrowDown: [axes[1], -1], PageUp: [across, 1], PageDown: [across, -1] };
    if (!moves[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
    const [axis, step] = moves[event.key];
    event.preventDefault();
    moveCursor(axis, view.cursor[axis] + step);
    show();
  };
  // Beside the slice the wheel is the page's, and so it is while the page is already scrolling.
  canvas.onwheel = (event) => {
    if (!event.cancelable || !event.deltaY || !slice.isUnder(event)) return;
    event.preventDefault();
    if (event.ctrlKey) zoomBy(-Math.sign(event.deltaY));
    else moveCursor(across, view.cursor[across] - Math.sign(event.deltaY));
    show();
  };
}

function listenToPlayer(slider, button) {
  let timer = null;
  const advance = () => {
    slider.value = (view.frame + 1) % frames.length;
    show();
  };
  button.onclick = () => {
    timer = timer ? clearInterval(timer) : setInterval(advance, FRAME_MILLISECONDS);
    button.textContent = timer ? "Pause" : "Play";
  };
}

byId("place").textContent = "Loading";
await Promise.all(layers.map(unpack));
reset();
listenToForm();
slices.forEach(listenToSlice);
if (frames) listenToPlayer(byId("frame"), byId("play"));
show();
new ResizeObserver(show).observe(slices[0].canvas);
render = await startRendering();
showRendering();
