// The volumes, as page.py packs them. The page joins this file and the viewer's others into one module.
const byId = (id) => document.getElementById(id);
const { layers, grid, library, frames } = JSON.parse(byId("data").textContent);
const strides = [1, grid.shape[0], grid.shape[0] * grid.shape[1]];
const voxelsPerFrame = strides[2] * grid.shape[2];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const short = (number) => String(Number(number.toPrecision(3))).replace("-", "−");

// Places count in voxels from the grid's corner, so that the middle of voxel 0 is at 0.5.
function millimetres(axis, place) {
  const decimals = clamp(2 - Math.floor(Math.log10(grid.voxel[axis])), 0, 20);
  return Number((grid.corner[axis] + place * grid.voxel[axis]).toFixed(decimals));
}

async function unzipped(base64) {
  const { body } = await fetch(`data:application/gzip;base64,${base64}`);
  return new Response(body.pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

async function unpack(layer) {
  const bytes = new Uint8Array(await unzipped(layer.codes));
  const count = bytes.length / 2;
  const { first, step } = layer;
  const values = (layer.values = new Float32Array(count));
  for (let at = 0; at < count; at++) values[at] = (first + bytes[at] + 256 * bytes[count + at]) * step;
}

const offsetOf = (voxel, frame) => voxel.reduce((sum, index, axis) => sum + index * strides[axis], frame * voxelsPerFrame);
