// A slice on a plain canvas, which prints and needs no WebGL. Lengths on it are in CSS pixels.
const MARGIN = { left: 52, top: 22, right: 8, bottom: 36 };
const TICK_SPACING = 55;
const INK = "#1c2126";

// The smallest of 1, 2 and 5 times a power of ten that is at least so long.
function roundLength(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

class Slice {
  constructor(across, view) {
    this.across = across;
    this.view = view;
    this.axes = [0, 1, 2].filter((axis) => axis !== across); // to the right, and up
    this.canvas = byId(`across-${"xyz"[across]}`);
    this.pen = this.canvas.getContext("2d");
    this.tile = Object.assign(document.createElement("canvas"), { width: grid.shape[this.axes[0]], height: grid.shape[this.axes[1]] });
  }

  // The side of the square that holds the slice.
  get side() {
    return this.canvas.clientWidth - MARGIN.left - MARGIN.right;
  }

  // Of a voxel along the pane's two axes, with y counting down. All panes have one scale.
  get steps() {
    return this.axes.map((axis, up) => (((up ? -1 : 1) * this.side) / this.view.width) * grid.voxel[axis]);
  }

  toPoint(place) {
    const middle = [MARGIN.left + this.side / 2, MARGIN.top + this.side / 2];
    return this.axes.map((axis, up) => middle[up] + (place[up] - this.view.centre[axis]) * this.steps[up]);
  }

  toPlace(point) {
    return this.toPoint([0, 0]).map((origin, up) => (point[up] - origin) / this.steps[up]);
  }

  placeOf(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return this.toPlace([event.clientX - left, event.clientY - top]);
  }

  // The places at the lower left and upper right of what is in sight of the slice.
  get bounds() {
    const corners = [[MARGIN.left, MARGIN.top + this.side], [MARGIN.left + this.side, MARGIN.top]];
    return corners.map((corner) => this.toPlace(corner).map((place, up) => clamp(place, 0, grid.shape[this.axes[up]])));
  }

  isUnder(event) {
    const [low, high] = this.bounds;
    return this.placeOf(event).every((place, up) => low[up] <= place && place <= high[up]);
  }

  draw() {
    const { canvas, pen } = this;
    const density = Math.max(devicePixelRatio, 2); // enough for paper too
    canvas.width = canvas.height = Math.round(canvas.clientWidth * density);
    pen.scale(density, density);
    pen.font = "12px system-ui, sans-serif";
    const [[left, bottom], [right, top]] = this.bounds.map((place) => this.toPoint(place));
    pen.save();
    pen.beginPath();
    pen.rect(left, top, right - left, bottom - top);
    pen.clip();
    this.drawValues();
    const [x, y] = this.toPoint(this.axes.map((axis) => this.view.cursor[axis] + 0.5));
    // The gap leaves the cursor's own voxel in sight.
    if (this.view.crosshair) this.stroke("#ff9900", [left, y, x - 8, y], [x + 8, y, right, y], [x, top, x, y - 8], [x, y + 8, x, bottom]);
    if (this.view.ruler?.slice === this) this.stroke("#00e5ff", this.view.ruler.ends.flatMap((end) => this.toPoint(end)));
    pen.restore();
    pen.strokeStyle = pen.fillStyle = INK;
    pen.strokeRect(left, top, right - left, bottom - top);
    this.drawAxes(left, bottom);
    this.write(`${"xyz"[this.across]} = ${millimetres(this.across, this.view.cursor[this.across] + 0.5)} mm`, left, top - 10, "left");
  }

  drawValues() {
    const { layer, cursor, frame } = this.view;
    const [low, high] = layer.shared.window;
    const { width, height } = this.tile;
    const image = new ImageData(width, height);
    const [pixels, palette] = [new Uint32Array(image.data.buffer), new Uint32Array(Uint8Array.from(layer.palette).buffer)];
    const start = offsetOf(cursor.map((index, axis) => (axis === this.across ? index : 0)), frame);
    for (let row = 0; row < height; row++) {
      for (let column = 0; column < width; column++) {
        const value = layer.values[start + column * strides[this.axes[0]] + row * strides[this.axes[1]]];
        pixels[row * width + column] = palette[clamp(Math.floor((256 * (value - low)) / (high - low)), 0, 255)];
      }
    }
    this.tile.getContext("2d").putImageData(image, 0, 0);
    this.pen.save();
    this.pen.translate(...this.toPoint([0, 0]));
    this.pen.scale(...this.steps);
    this.pen.imageSmoothingEnabled = false;
    this.pen.drawImage(this.tile, 0, 0);
    this.pen.restore();
  }

  drawAxes(left, bottom) {
    const [low, high] = this.bounds;
    const spacing = roundLength((TICK_SPACING * this.view.width) / this.side);
    this.axes.forEach((axis, up) => {
      const [first, last] = [low, high].map((end) => (grid.corner[axis] + end[up] * grid.voxel[axis]) / spacing);
      for (let tick = Math.ceil(first); tick <= last; tick++) {
        const place = (tick * spacing - grid.corner[axis]) / grid.voxel[axis];
        const [x, y] = this.toPoint([place, place]);
        const label = String(Number((tick * spacing).toPrecision(10))).replace("-", "−");
        this.pen.fillRect(...(up ? [left - 4, y - 0.5, 4, 1] : [x - 0.5, bottom, 1, 4]));
        this.write(label, ...(up ? [left - 6, y, "right"] : [x, bottom + 12, "center"]));
      }
    });
    const [x, y] = this.toPoint(low.map((place, up) => (place + high[up]) / 2));
    this.write(`${"xyz"[this.axes[0]]}, mm`, x, bottom + 26, "center");
    this.pen.save();
    this.pen.translate(left - 44, y);
    this.pen.rotate(-Math.PI / 2);
    this.write(`${"xyz"[this.axes[1]]}, mm`, 0, 0, "center");
    this.pen.restore();
  }

  write(text, x, y, textAlign) {
    Object.assign(this.pen, { textAlign, textBaseline: "middle" }).fillText(text, x, y);
  }

  // With a dark edge, so that it shows on any colour.
  stroke(colour, ...lines) {
    this.pen.beginPath();
    for (const [x0, y0, x1, y1] of lines) {
      this.pen.moveTo(x0, y0);
      this.pen.lineTo(x1, y1);
    }
    Object.assign(this.pen, { strokeStyle: "#0008", lineWidth: 2.5 }).stroke();
    Object.assign(this.pen, { strokeStyle: colour, lineWidth: 1.5 }).stroke();
  }
}
