const byId = (id) => document.getElementById(id);
const layers = JSON.parse(byId("layers").textContent);
const short = (number) => Number(number.toPrecision(3));
const viewer = new niivue.Niivue({
  isColorbar: true,
  isNearestInterpolation: true,
  isOrientationTextVisible: false,
  dragAndDropEnabled: false,
  crosshairWidth: 0.3,
  crosshairWidthUnit: "percent",
  crosshairColor: [1, 0.6, 0, 1],
  multiplanarShowRender: niivue.SHOW_RENDER.ALWAYS,
  multiplanarLayout: niivue.MULTIPLANAR_TYPE.GRID,
});
let shown = 0;

function showWindow() {
  const { cal_min: low, cal_max: high } = layers[shown].image;
  byId("level").value = short((low + high) / 2);
  byId("window").value = short(high - low);
}

// Layers that begin with one window keep one, so that they can be compared.
function setWindow(low, high) {
  for (const layer of layers) {
    if (String(layer.window) === String(layers[shown].window)) Object.assign(layer.image, { cal_min: low, cal_max: high });
  }
  viewer.updateGLVolume();
}

// NiiVue's own ruler is always 10 cm long.
function showScale() {
  const slice = viewer.screenSlices.find(({ axCorSag }) => axCorSag === niivue.SLICE_TYPE.AXIAL);
  if (!slice) return;
  const mm = 10 ** Math.floor(Math.log10(slice.fovMM[0] / 2));
  const pixels = (mm / slice.fovMM[0]) * Math.abs(slice.leftTopWidthHeight[2]);
  byId("scale").style.width = `${(pixels * byId("canvas").clientWidth) / byId("canvas").width}px`;
  byId("scale").textContent = `${short(mm)} mm`;
}

function show(index) {
  const place = Array.from(viewer.scene.crosshairPos);
  shown = index;
  if (viewer.volumes.length) viewer.removeVolume(viewer.volumes[0]);
  viewer.addVolume(layers[index].image);
  viewer.scene.crosshairPos = place;
  byId("about").textContent = layers[index].about;
  showWindow();
  viewer.createOnLocationChange();
  viewer.drawScene();
  showScale();
}

viewer.onLocationChange = ({ mm, vox }) => {
  const values = layers.map((layer) => `${layer.name} ${short(layer.image.getValue(...vox.slice(0, 3), layer.image.frame4D))}`);
  byId("readout").textContent = `x, y, z = ${[0, 1, 2].map((axis) => Number(mm[axis].toFixed(4))).join(", ")} mm: ${values.join(", ")}`;
};
viewer.onIntensityChange = (image) => {
  setWindow(image.cal_min, image.cal_max);
  showWindow();
};
for (const id of ["level", "window"]) {
  byId(id).oninput = () => {
    const [level, width] = [byId("level").valueAsNumber, byId("window").valueAsNumber];
    if (Number.isFinite(level) && width > 0) setWindow(level - width / 2, level + width / 2);
  };
}

function addPlayer(slider, button) {
  let timer = null;
  slider.oninput = () => {
    viewer.setFrame4D(layers[shown].image.id, slider.valueAsNumber);
    byId("number").textContent = slider.dataset.numbers.split(" ")[slider.valueAsNumber];
  };
  const advance = () => {
    slider.value = (slider.valueAsNumber + 1) % (Number(slider.max) + 1);
    slider.oninput();
  };
  button.onclick = () => {
    timer = timer ? clearInterval(timer) : setInterval(advance, 200);
    button.textContent = timer ? "Pause" : "Play";
  };
}

await viewer.attachTo("canvas");
for (const layer of layers) {
  layer.image = await niivue.NVImage.loadFromBase64({ base64: layer.values, name: "layer.nii.gz", colormap: layer.colours });
  [layer.image.cal_min, layer.image.cal_max] = layer.window;
}
for (const button of document.getElementsByName("layer")) button.onchange = () => show(Number(button.value));
show(0);
if (byId("frame")) addPlayer(byId("frame"), byId("play"));
new ResizeObserver(() => setTimeout(showScale, 200)).observe(byId("canvas"));
