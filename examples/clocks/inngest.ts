// Run ticks from Inngest. Add `tick` to the functions that you serve.
// Type-checked against the SDK, and its handler is run by a test. It has not been run by Inngest.
import { Inngest } from "inngest";

export const inngest = new Inngest({ id: "duebook" });

export const tick = inngest.createFunction({ id: "tick", triggers: [{ cron: "*/5 * * * *" }], retries: 0 }, async () => {
  const response = await fetch(`${process.env.DUEBOOK_URL}/v1/tick`, {
    method: "POST",
    headers: { Authorization: `Bearer ${process.env.DUEBOOK_TICK_SECRET}` },
  });
  if (!response.ok) throw new Error(`Duebook returned HTTP ${response.status}`);
});
