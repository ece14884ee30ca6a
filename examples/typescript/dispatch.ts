// Starts a dispatch, shows what it does, and sends each line that you type as a steer.
//
//     npm install && npm run build
//     node dist/dispatch.js "Fix the failing test."

import { randomUUID } from 'node:crypto';
import { createInterface } from 'node:readline';
import { ApplicationFailure, Client, Connection, WorkflowFailedError } from '@temporalio/client';
import { events } from './events.js';
import type { Result, Status } from './wire.js';

const connection = await Connection.connect({ address: process.env.TEMPORAL_ADDRESS });
const client = new Client({ connection, namespace: process.env.TEMPORAL_NAMESPACE });

const dispatch = await client.workflow.start<(request: object) => Promise<Result>>('OutpostDispatch', {
  taskQueue: process.env.TEMPORAL_TASK_QUEUE ?? 'outpost',
  workflowId: `example-${randomUUID().slice(0, 8)}`,
  args: [{ brief: process.argv[2], budget: { usd: 2 } }],
});
console.log(`started: ${dispatch.workflowId}`);

const keyboard = createInterface({ input: process.stdin });
keyboard.on('line', (line) => dispatch.signal('steer', line).catch((error) => console.error(`not sent: ${error}`)));

for await (const event of events(client, dispatch)) {
  switch (event.kind) {
    case 'text':
    case 'steer':
      console.log(`${event.kind}: ${event.text}`);
      break;
    case 'tool':
      console.log(`tool: ${event.name}`);
      break;
    case 'phase': {
      console.log(`phase: ${event.phase}`);
      const { waiting_for } = await dispatch.query<Status>('status');
      if (waiting_for) console.log(`waiting: ${waiting_for.reason} ${waiting_for.remedy}`);
    }
  }
}
keyboard.close();

try {
  const result = await dispatch.result();
  console.log(`${result.outcome}: ${result.branch ?? 'nothing changed'}`);
} catch (error) {
  if (!(error instanceof WorkflowFailedError && error.cause instanceof ApplicationFailure)) throw error;
  console.log(`failed with ${error.cause.type}: ${error.cause.message}`);
  process.exitCode = 1;
}
await connection.close();
