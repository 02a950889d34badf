// Plays an answer's sentences back to back as they arrive. Gradio's streamed audio would need ffmpeg on the server.
triptych.Speaker = class {
  static RATE = 24000;
  playing = new Set();
  nextStart = 0;

  constructor(element) {
    this.element = element;
  }

  play(base64) {
    this.context ??= new AudioContext();
    this.context.resume();
    const samples = new Int16Array(Uint8Array.from(atob(base64), (character) => character.charCodeAt(0)).buffer);
    const buffer = this.context.createBuffer(1, samples.length, triptych.Speaker.RATE);
    buffer.copyToChannel(Float32Array.from(samples, (sample) => sample / 32768), 0);
    const source = new AudioBufferSourceNode(this.context, { buffer });
    source.connect(this.context.destination);
    source.onended = () => {
      this.playing.delete(source);
      this.element.classList.toggle("speaking", this.playing.size > 0);
    };
    this.nextStart = Math.max(this.nextStart, this.context.currentTime);
    source.start(this.nextStart);
    this.nextStart += buffer.duration;
    this.playing.add(source);
    this.element.classList.add("speaking");
  }

  hush() {
    for (const source of this.playing) source.stop();
    this.playing.clear();
    this.element.classList.remove("speaking");
    this.nextStart = 0;
  }
};
