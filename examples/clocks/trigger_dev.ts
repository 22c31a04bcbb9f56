// Run ticks from Trigger.dev. Put this file in your trigger directory.
// Type-checked against the SDK, and its handler is run by a test. It has not been run by Trigger.dev.
import { schedules } from "@trigger.dev/sdk";

export async function run() {
  const response = await fetch(`${process.env.DUEBOOK_URL}/v1/tick`, {
    method: "POST",
    headers: { Authorization: `Bearer ${process.env.DUEBOOK_TICK_SECRET}` },
  });
  if (!response.ok) throw new Error(`Duebook returned HTTP ${response.status}`);
}

export const tick = schedules.task({ id: "duebook-tick", cron: "*/5 * * * *", maxDuration: 900, run });
