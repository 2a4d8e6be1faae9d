// The microphone. It is on only while `onState` has last been told "recording".

const CAUSES = {
  NotAllowedError: "the microphone is blocked. Allow it for this page, in the address bar",
  NotFoundError: "this device has no microphone",
  NotReadableError: "another program is using the microphone",
};

export class Recorder {
  #request = null;
  #recorder = null;

  constructor({ onState, onRecording, onFailure }) {
    Object.assign(this, { onState, onRecording, onFailure });
  }

  async toggle() {
    if (this.#request) return this.stop({ keep: true });
    if (!navigator.mediaDevices) return this.onFailure("recording needs HTTPS or localhost");
    const request = navigator.mediaDevices.getUserMedia({ audio: true });
    this.#request = request;
    this.onState("asking");
    try {
      const microphone = await request;
      if (this.#request !== request) return turnOff(microphone); // stopped while the browser asked
      this.#recorder = new MediaRecorder(microphone);
      this.#recorder.start();
      this.onState("recording");
    } catch (error) {
      if (this.#request !== request) return;
      this.stop({ keep: false });
      this.onFailure(CAUSES[error.name] ?? "the microphone could not be opened");
    }
  }

  stop({ keep }) {
    if (!this.#request) return;
    if (this.#recorder) {
      if (keep) this.#recorder.ondataavailable = ({ data }) => this.onRecording(data);
      this.#recorder.stop();
      turnOff(this.#recorder.stream);
    }
    this.#request = this.#recorder = null;
    this.onState("off");
  }
}

function turnOff(microphone) {
  for (const track of microphone.getTracks()) track.stop();
}
