// Reading a dispatch's events. docs/other-languages.md describes the protocol.

import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { ActivityExecutionFailedError, TimeoutFailure, type Client, type WorkflowHandle } from '@temporalio/client';
import type { Event, Page, Status } from './wire.js';

const PATIENCE_S = 30;
const PICKUP_S = 10;

/** All events of a dispatch, from its first to its last, while it runs or afterwards. */
export async function* events(client: Client, dispatch: WorkflowHandle): AsyncGenerator<Event> {
  let status = await dispatch.query<Status>('status');
  let after = 0;

  while (true) {
    const { taskQueue, closeTime } = await dispatch.describe();
    const queue = status.shared_store ? taskQueue : status.host;
    const page = queue ? await readPage(client, queue, status.journal, after, Boolean(closeTime)) : undefined;

    if (page && page.cursor > after) {
      for (const event of page.events) {
        yield event;
        if (event.kind === 'closed') return;
      }
      after = page.cursor;
      await sleep(1000 * (page.pause_s ?? 0));
      continue;
    }

    // Nothing new: the dispatch is quiet, has no host yet, has moved to another, or has ended.
    await sleep(1000);
    const { host } = status;
    status = await dispatch.query<Status>('status');
    if (status.host === host && closeTime) return;
    if (status.host !== host && !status.shared_store) after = 0;
  }
}

/** The events after a cursor. Undefined if no worker answers while the dispatch still runs. */
async function readPage(client: Client, taskQueue: string, journal: string, after: number, hasEnded: boolean) {
  const call = { after, wait_s: 0, patience_s: hasEnded ? 0 : PATIENCE_S, any_kind: true };
  try {
    return await client.activity.execute<Page>('OutpostReadJournal', {
      id: `outpost-journal-${randomUUID()}`,
      taskQueue,
      args: [call, { name: journal }],
      scheduleToStartTimeout: 1000 * PICKUP_S,
      scheduleToCloseTimeout: 1000 * (PICKUP_S + call.patience_s),
    });
  } catch (error) {
    const timedOut = error instanceof ActivityExecutionFailedError && error.cause instanceof TimeoutFailure;
    if (timedOut && !hasEnded) return undefined;
    throw error;
  }
}
