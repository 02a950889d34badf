// The microphone, for a call.
import { closeDevice, closingOn, openDevice } from "./devices.js";

const HIGHEST_HZ = 9000; // what lies over half the frames' rate would fold back into the speech

/**
 * @typedef {{samples: Int16Array<ArrayBuffer>, played: Float32Array, near: number, far: number}} Frame
 * the microphone's samples and the player's, and the level of each
 */

/** @type {Promise<void> | undefined} */
let loading;

/** Ahead of a call, since nothing that is said until this has loaded can be heard. @param {AudioContext} context */
export async function prepareCapture(context) {
  loading ??= context.audioWorklet.addModule(new URL("capture_worklet.js", import.meta.url)).catch((error) => {
    loading = undefined;
    throw error;
  });
  await loading;
}

/** Returns what stops it. @param {import("./player.js").Player} player @param {(frame: Frame) => void} onFrame @param {() => void} onLoss */
export async function capture({ context, output }, onFrame, onLoss) {
  const stream = await openDevice("microphone");
  await prepareCapture(context).catch(closingOn(stream));
  const microphone = context.createMediaStreamSource(stream);
  const frames = new AudioWorkletNode(context, "capture", { numberOfInputs: 2 });
  const filter = () => new BiquadFilterNode(context, { frequency: Math.min(HIGHEST_HZ, context.sampleRate / 2) });
  microphone.connect(filter()).connect(filter()).connect(frames, 0, 0);
  output.connect(frames, 0, 1);
  frames.connect(context.destination); // silent; Safari runs only the nodes that lead there
  frames.port.onmessage = ({ data }) => onFrame(data);
  stream.getTracks()[0].onended = onLoss;
  return () => {
    frames.port.onmessage = null;
    output.disconnect(frames);
    frames.disconnect();
    microphone.disconnect();
    closeDevice(stream);
  };
}
