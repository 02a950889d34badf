// A conversation is a tree. Turns with one parent are versions of each other.

export class Tree {
  /** @type {Map<string, Turn[]> | undefined} */
  #children;

  /** @param {Summary} summary @param {Turn[]} [turns] */
  constructor(summary, turns = []) {
    this.summary = summary;
    this.turns = new Map(turns.map((turn) => [turn.id, turn]));
  }

  /** The turns of the chosen versions. */
  get chosenPath() {
    return this.pathBy(this.summary.chosen);
  }

  /** Of all versions, each after its parent. */
  get everyTurn() {
    const turns = [...this.childrenOf("")];
    for (const turn of turns) turns.push(...this.childrenOf(turn.id));
    return turns;
  }

  /** Oldest first. @param {string} parent */
  childrenOf(parent) {
    this.#children ??= Map.groupBy(
      [...this.turns.values()].sort((a, b) => a.created - b.created),
      (turn) => turn.parent,
    );
    return this.#children.get(parent) ?? [];
  }

  /** The answers that stand side by side with this one, itself included. @param {Turn} turn */
  rivalsOf(turn) {
    return turn.comparison ? this.childrenOf(turn.parent).filter((each) => each.comparison === turn.comparison) : [];
  }

  /** From the first turn to this one. @param {string} id */
  lineTo(id) {
    const line = [];
    for (let turn = this.turns.get(id); turn; turn = this.turns.get(turn.parent)) line.push(turn);
    return line.reverse();
  }

  /** The version that is shown after a turn, or that was until it was undone. @param {string} parent */
  lastChosenAfter(parent) {
    const { chosen, undone = {} } = this.summary;
    return this.turns.get(chosen[parent] === "" ? undone[parent] : chosen[parent]) ?? this.childrenOf(parent).at(-1);
  }

  /** @param {Summary["chosen"]} chosen */
  pathBy(chosen) {
    const path = [];
    for (let turn = this.after("", chosen); turn; turn = this.after(turn.id, chosen)) path.push(turn);
    return path;
  }

  /** @param {string} parent @param {Summary["chosen"]} chosen */
  after(parent, chosen) {
    return chosen[parent] === "" ? undefined : (this.turns.get(chosen[parent]) ?? this.childrenOf(parent).at(-1));
  }

  /** In memory only. @param {string} id @param {Turn | null} turn */
  set(id, turn) {
    if (turn) this.turns.set(id, turn);
    else this.turns.delete(id);
    this.#children = undefined;
  }
}
