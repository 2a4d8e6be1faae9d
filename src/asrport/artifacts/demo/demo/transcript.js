// The words on the page. They are one stop for Tab; arrow keys move among them.

export class TranscriptView {
  words = [];

  constructor(paragraph, player) {
    Object.assign(this, { paragraph, player });
    paragraph.onclick = ({ target }) => target !== paragraph && this.#playFrom(target);
    paragraph.onkeydown = (event) => this.#onKey(event);
    player.ontimeupdate = () => {
      const index = this.words.findLastIndex((word) => word.start <= player.currentTime);
      paragraph.querySelector(".playing")?.classList.remove("playing");
      paragraph.children[index]?.classList.add("playing");
    };
  }

  reset(audio) {
    this.words = [];
    this.paragraph.replaceChildren();
    URL.revokeObjectURL(this.player.src);
    this.player.src = URL.createObjectURL(audio);
  }

  add(words) {
    for (const word of words) {
      const isFirst = !this.words.length;
      const span = document.createElement("span");
      Object.assign(span, { textContent: word.text, role: "button", tabIndex: isFirst ? 0 : -1 });
      span.dataset.start = word.start;
      this.paragraph.append(isFirst || word.joined ? "" : " ", span);
      this.words.push(word);
    }
  }

  #focus(span) {
    this.paragraph.querySelector("[tabindex='0']").tabIndex = -1;
    span.tabIndex = 0;
    span.focus();
  }

  #playFrom(span) {
    this.#focus(span);
    this.player.currentTime = Number(span.dataset.start);
    this.player.play().catch(() => {}); // a pause can interrupt it
  }

  #onKey(event) {
    const { key, target } = event;
    const neighbour = {
      ArrowRight: target.nextElementSibling,
      ArrowLeft: target.previousElementSibling,
      Home: this.paragraph.firstElementChild,
      End: this.paragraph.lastElementChild,
    }[key];
    if (neighbour) this.#focus(neighbour);
    else if (key === "Enter" || key === " ") this.#playFrom(target);
    else return;
    event.preventDefault();
  }
}
