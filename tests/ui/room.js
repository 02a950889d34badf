// In place of the microphone: a room in which the page's own sound comes back, uncancelled, and a test can speak.
const room = new AudioContext();
const microphone = new MediaStreamAudioDestinationNode(room);
new ConstantSourceNode(room, { offset: 0 }).connect(microphone);
navigator.mediaDevices.getUserMedia = async () => {
  await room.resume(); // made before any click, it starts suspended, and so without an echo
  return microphone.stream.clone();
};

const connect = AudioNode.prototype.connect;
GainNode.prototype.connect = function (target, ...more) {
  if (target instanceof AudioDestinationNode) {
    const loudspeaker = connect.call(this, new MediaStreamAudioDestinationNode(this.context));
    const echo = room.createMediaStreamSource(loudspeaker.stream).connect(new DelayNode(room, { delayTime: 0.12 }));
    echo.connect(new GainNode(room, { gain: window.echo ?? 0.2 })).connect(microphone);
  }
  return connect.call(this, target, ...more);
};

window.speak = async (base64) => {
  const buffer = await room.decodeAudioData(Uint8Array.from(atob(base64), (each) => each.charCodeAt(0)).buffer);
  const voice = new AudioBufferSourceNode(room, { buffer });
  voice.connect(microphone);
  voice.start();
  await new Promise((resolve) => voice.addEventListener("ended", resolve));
};
