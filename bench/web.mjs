// Times a bundle for the web beside onnxruntime-web, a step at a call on one thread, and prints microseconds.
// node web.mjs FOLDER: it holds the bundle "model", model.onnx, x.bin and node_modules.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const ROUNDS = 6;
const inFolder = (name) => new URL(name, pathToFileURL(`${process.argv[2]}/`));
const ort = createRequire(inFolder("."))("onnxruntime-web");
const { load, info } = await import(inFolder("model.mjs"));

const x = new Float32Array(new Uint8Array(readFileSync(inFolder("x.bin"))).buffer);
const { width } = info.inputs[0];
const steps = Array.from({ length: x.length / width }, (_, step) => x.subarray(step * width, (step + 1) * width));

ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(readFileSync(inFolder("model.onnx")));
const [input, ...caches] = session.inputMetadata;
const model = await load();

function ours() {
  model.reset();
  return steps.map((step) => model.step(step));
}

async function theirs() {
  const zeros = ({ shape }) => new ort.Tensor(new Float32Array(shape.reduce((a, b) => a * b)), shape);
  const feeds = Object.fromEntries(caches.map((cache) => [cache.name, zeros(cache)]));
  const outputs = [];
  for (const step of steps) {
    const found = await session.run({ ...feeds, [input.name]: new ort.Tensor(step, input.shape) });
    for (const { name } of caches) feeds[name] = found[`${name}_out`];
    outputs.push(found[session.outputNames[0]].data);
  }
  return outputs;
}

const least = { ours: Infinity, theirs: Infinity }, outputs = {};
for (let round = 0; round < ROUNDS; round++) {
  for (const [name, run] of Object.entries({ ours, theirs })) {
    const start = performance.now();
    outputs[name] = await run();
    least[name] = Math.min(least[name], (1000 * (performance.now() - start)) / steps.length);
  }
}
let signal = 0, noise = 0;
outputs.theirs.forEach((y, step) => y.forEach((number, at) => {
  signal += number ** 2;
  noise += (number - outputs.ours[step][at]) ** 2;
}));
console.log(JSON.stringify({ ...least, snr: 10 * Math.log10(signal / noise), version: ort.env.versions.common }));
