// The 3D pane, by NiiVue. It is the only part that needs WebGL. Returns a function that shows a view, if it can.
async function startRendering() {
  const pane = byId("rendering");
  const [canvas, caption] = pane.children;
  if (!document.createElement("canvas").getContext("webgl2")) {
    caption.textContent = "This browser has no WebGL 2, so there is no 3D rendering.";
    return null;
  }
  // The page scrolls over it, unless Ctrl asks for a zoom.
  pane.addEventListener("wheel", (event) => event.ctrlKey || event.stopPropagation(), { capture: true });
  const script = document.createElement("script");
  script.textContent = new TextDecoder().decode(await unzipped(library));
  document.head.append(script);
  const renderer = new niivue.Niivue({ sliceType: niivue.SLICE_TYPE.RENDER, isOrientationTextVisible: false, dragAndDropEnabled: false, show3Dcrosshair: false, loadingText: "" });
  await renderer.attachToCanvas(canvas);

  const FLOAT32 = 16;
  const affine = [0, 1, 2].flatMap((row) => [0, 1, 2].map((axis) => (axis === row ? grid.voxel[row] : 0)).concat(grid.corner[row])).concat(0, 0, 0, 1);
  let shown = {};
  return async ({ layer: chosen, frame }) => {
    const layer = chosen.grey ? chosen : layers[0]; // a map would only show its box
    const { window } = layer.shared;
    if (layer !== shown.layer || frame !== shown.frame) {
      const values = layer.values.slice(frame * voxelsPerFrame, (frame + 1) * voxelsPerFrame);
      const file = niivue.NVImage.createNiftiArray(grid.shape, grid.voxel, affine, FLOAT32, new Uint8Array(values.buffer));
      const image = await niivue.NVImage.new(file.buffer, "layer.nii", "gray");
      if (renderer.volumes.length) renderer.removeVolume(renderer.volumes[0]);
      renderer.addVolume(image);
    } else if (window === shown.window) return;
    [renderer.volumes[0].cal_min, renderer.volumes[0].cal_max] = window;
    renderer.updateGLVolume();
    caption.textContent = `${layer.name} in 3D`;
    shown = { layer, frame, window };
  };
}
