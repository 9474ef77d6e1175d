// A loan from application to repayment, a nightly job, and a portfolio of loans.

import { Host } from "wfms";
import { z } from "zod";
import { accrueInterest, checks, payOut, refund, remind } from "./bank.js";

const Application = z.object({ id: z.string(), amount: z.number().positive() });
const Decision = z.object({ approved: z.boolean() });
const Payment = z.object({ amount: z.number().positive() });

export const host = new Host({ site: "bank", path: "/loans" });

export const loan = host.procedure("loan", { input: Application }, async (cx, application) => {
  const check = (name: keyof typeof checks) => cx.step(name, () => checks[name](application), { attempts: 5 });
  const passed = await cx.all(check("credit"), check("fraud"), check("identity"));
  if (passed.includes(false)) return "declined";
  const decision = await cx.race(cx.receive("decision", { schema: Decision, timeout: "5d" }), async () => {
    for (;;) {
      await cx.sleep("day", "1d");
      await cx.step("remind", () => remind(application), { attempts: 5 });
    }
  });
  if (!decision) return "expired";
  if (!decision.approved) return "declined";
  await cx.step("pay", () => payOut(application), { attempts: 5, undo: refund });
  for (let owed = application.amount; owed > 0; ) owed -= (await cx.receive("payment", { schema: Payment })).amount;
  return "repaid";
});

const nightly = host.procedure("nightly", (cx) => cx.step("interest", accrueInterest, { attempts: 5 }));
host.schedule("nightly", { cron: "0 2 * * *", tz: "Europe/Prague", workflow: nightly });

export const portfolio = host.procedure("portfolio", { input: Application }, async (cx, { id, amount }) => {
  const applications = Array.from({ length: 200 }, (_, number) => ({ id: `${id}-${number}`, amount }));
  const results = await cx.all(applications.map((each) => cx.child(each.id, loan, each, { key: `loan:${each.id}` })));
  const counts = { declined: 0, expired: 0, repaid: 0 };
  for (const result of results) counts[result]++;
  return counts;
});
