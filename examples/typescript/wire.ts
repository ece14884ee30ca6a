// The parts of the wire contract that this example reads. `outpost-temporal schema NAME` prints the whole of each.

export interface Status {
  host: string | null;
  journal: string;
  shared_store: boolean;
  waiting_for?: { reason: string; remedy: string } | null;
}

export interface Result {
  outcome: string;
  branch: string | null;
}

/** There are more kinds, and later releases add to them. */
export type Event = { cursor: number } & (
  | { kind: 'text' | 'steer'; text: string }
  | { kind: 'tool'; name: string }
  | { kind: 'phase'; phase: string }
  | { kind: 'closed' }
);

export interface Page {
  events: Event[];
  cursor: number;
  pause_s?: number;
}
