// Lets grants run side by side, except that one which is `alone` has the host to itself.

import type { Lock } from "./lock.js";

/** How long a suspect may hold up other work while it waits for running steps to end. */
const SUSPECT_WAIT = 5000;

interface Waiter {
  lock: Lock;
  admit(admitted: boolean): void;
  timer?: NodeJS.Timeout;
}

export class Gate {
  readonly #inside = new Set<Lock>();
  #line: Waiter[] = [];
  #suspectIsInside = false;

  /** Whether a suspect runs or waits, so that more work would only wait too. */
  get isNarrow(): boolean {
    return this.#suspectIsInside || this.#line.length > 0;
  }

  /** False if the grant is to be given back. */
  enter(lock: Lock): boolean | Promise<boolean> {
    if (this.#line.length === 0 && this.#admit(lock)) return true;
    return new Promise((admit) => {
      const waiter: Waiter = { lock, admit };
      this.#line.push(waiter);
      if (!lock.grant.alone) return;
      for (const other of this.#inside) other.tell("mustYield");
      waiter.timer = setTimeout(() => this.#turnAway((other) => other === waiter), SUSPECT_WAIT);
    });
  }

  leave(lock: Lock): void {
    if (this.#inside.delete(lock) && lock.grant.alone) this.#suspectIsInside = false;
    this.#advance();
  }

  /** Turns away all that wait. */
  clear(): void {
    this.#turnAway(() => true);
  }

  #admit(lock: Lock): boolean {
    if (this.#suspectIsInside || (lock.grant.alone && this.#inside.size > 0)) return false;
    this.#inside.add(lock);
    this.#suspectIsInside = lock.grant.alone === true;
    return true;
  }

  #advance(): void {
    while (this.#line[0] && this.#admit(this.#line[0].lock)) answer(this.#line.shift() as Waiter, true);
  }

  #turnAway(isMeant: (waiter: Waiter) => boolean): void {
    for (const waiter of this.#line.filter(isMeant)) answer(waiter, false);
    this.#line = this.#line.filter((waiter) => !isMeant(waiter));
    this.#advance();
  }
}

function answer(waiter: Waiter, admitted: boolean): void {
  clearTimeout(waiter.timer);
  waiter.admit(admitted);
}
