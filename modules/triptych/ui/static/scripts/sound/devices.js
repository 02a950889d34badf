// Asks for the microphone or the camera, and words a refusal.

/** @param {"microphone" | "camera"} device */
export async function openDevice(device) {
  if (!navigator.mediaDevices) throw new Error(`Browsers offer the ${device} only on https or localhost.`);
  const audio = { echoCancellation: true, noiseSuppression: true, channelCount: 1 };
  try {
    return await navigator.mediaDevices.getUserMedia(device === "camera" ? { video: true } : { audio });
  } catch (error) {
    /** @type {Record<string, string>} */
    const words = {
      NotAllowedError: `The ${device} is blocked. Allow it for this site, beside the address bar, and try again.`,
      NotFoundError: `No ${device} was found.`,
    };
    throw new Error(words[/** @type {Error} */ (error).name] ?? `The ${device} cannot be opened. It may be in use.`);
  }
}

/** @param {MediaStream} [stream] */
export function closeDevice(stream) {
  for (const track of stream?.getTracks() ?? []) track.stop();
}

/** For a failure that comes after the device was opened. @param {MediaStream} stream */
export function closingOn(stream) {
  return (/** @type {unknown} */ error) => {
    closeDevice(stream);
    throw error;
  };
}
