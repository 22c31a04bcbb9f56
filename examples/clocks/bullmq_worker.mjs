// Run deliveries as BullMQ jobs, on Node.js 26: node bullmq_worker.mjs
// `duebook serve --no-work` enqueues due deliveries, and sends one only when a job requests it.
import { Queue, Worker } from "bullmq";
import { Redis } from "ioredis";

const connection = new Redis(process.env.REDIS_URL, { maxRetriesPerRequest: null });
// A failed job needs no retry: its delivery stays queued in the ledger, and the next `collect` job finds it.
const defaultJobOptions = { removeOnComplete: true, removeOnFail: true };
const queue = new Queue("duebook", { connection, defaultJobOptions });

async function callApi(method, path) {
  const headers = { Authorization: `Bearer ${process.env.DUEBOOK_API_TOKEN}` };
  const response = await fetch(`${process.env.DUEBOOK_URL}/v1/${path}`, { method, headers });
  if (!response.ok) throw new Error(`Duebook returned HTTP ${response.status}`);
  return response.json();
}

const handlers = {
  async collect({ after }) {
    const page = await callApi("GET", `deliveries?state=queued${after ? `&after=${encodeURIComponent(after)}` : ""}`);
    const ready = page.items.filter(({ next_try_at }) => new Date(next_try_at) <= new Date());
    await queue.addBulk(ready.map(({ key }) => ({ name: "deliver", data: { key }, opts: { deduplication: { id: key } } })));
    if (page.next) await queue.add("collect", { after: page.next });
  },
  deliver: ({ key }) => callApi("POST", `deliveries/${encodeURIComponent(key)}/deliver`),
};

const worker = new Worker("duebook", (job) => handlers[job.name](job.data), { connection, concurrency: 8 });
worker.on("failed", (job, error) => console.error(job?.name, error.message));
await queue.upsertJobScheduler("collect", { every: 60_000 }, { name: "collect", opts: defaultJobOptions });
