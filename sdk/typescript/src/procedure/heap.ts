// A binary heap, so that finding the earliest result does not scan them all.

export class Heap<T extends { order: number }> {
  readonly #items: T[] = [];

  push(item: T): void {
    const items = this.#items;
    let place = items.length;
    while (place > 0) {
      const above = (place - 1) >> 1;
      const parent = items[above] as T;
      if (parent.order <= item.order) break;
      items[place] = parent;
      place = above;
    }
    items[place] = item;
  }

  /** Takes the item with the lowest `order`. */
  pop(): T | undefined {
    const items = this.#items;
    const first = items[0];
    const last = items.pop();
    if (!last || items.length === 0) return first;
    let place = 0;
    for (;;) {
      const [left, right] = [items[2 * place + 1], items[2 * place + 2]];
      const child = left && right && right.order < left.order ? right : left;
      if (!child || last.order <= child.order) break;
      items[place] = child;
      place = 2 * place + (child === left ? 1 : 2);
    }
    items[place] = last;
    return first;
  }
}
