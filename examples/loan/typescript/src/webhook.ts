// Takes the payment provider's events. A real one would check the provider's signature first.

import type { IncomingMessage, RequestListener } from "node:http";
import { json } from "node:stream/consumers";
import type { Client } from "wfms";
import { z } from "zod";

const PaymentEvent = z.object({ id: z.string().min(1), loan: z.string().min(1), amount: z.number().positive() });

export function webhook(client: Client): RequestListener {
  return async (request, response) => {
    const event = await readEvent(request);
    if (!event) return response.writeHead(400).end('POST {"id": TEXT, "loan": TEXT, "amount": NUMBER}\n');
    try {
      // The store keeps an event that comes early or during a suspension, and drops a repeat of its id.
      await client.post("loan", `loan:${event.loan}`, { type: "payment", amount: event.amount }, { id: event.id });
      response.writeHead(202).end();
    } catch (error) {
      console.error(error);
      response.writeHead(503).end();
    }
  };
}

async function readEvent(request: IncomingMessage) {
  if (request.method !== "POST" || !(Number(request.headers["content-length"]) <= 65_536)) return undefined;
  return PaymentEvent.safeParse(await json(request).catch(() => null)).data;
}
