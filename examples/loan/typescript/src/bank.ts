// The bank's side effects. A real bank would call its services here; this one writes in a list.

export interface Application {
  id: string;
  amount: number;
}

export const ledger: string[] = [];

/** The services that do not answer at present. */
export const outages = new Set<string>();

function call(service: string, entry: string): void {
  if (outages.has(service)) throw new Error(`the ${service} service does not answer`);
  ledger.push(`${service} ${entry}`);
}

export const checks = {
  async credit({ id, amount }: Application) {
    call("credit", id);
    return amount <= 50_000;
  },
  async fraud({ id }: Application) {
    call("fraud", id);
    return !id.startsWith("shady");
  },
  async identity({ id }: Application) {
    call("identity", id);
    return true;
  },
};

export async function remind({ id }: Application): Promise<void> {
  call("remind", id);
}

/** A step can run twice, so a real transfer would carry the step's `idempotencyKey`. */
export async function payOut({ id, amount }: Application): Promise<Application> {
  call("pay", `${id} ${amount}`);
  return { id, amount };
}

export async function refund({ id, amount }: Application): Promise<void> {
  call("refund", `${id} ${amount}`);
}

export async function accrueInterest(): Promise<void> {
  call("interest", "accrued");
}
