// Recent calls, and why one of them went where it did.

import { h } from './dom.js';
import { clock, limitCause, ms, none } from './format.js';
import { badge, card, choice, empty, name, notice, silent, table } from './parts.js';

function decision(call, d, i) {
  const places = d.places ?? [];
  const chosen = (p) => (d.peer ? p !== places[0] && p.name === d.peer : d.action === 'local' && p === places[0]);
  const left = call.deadline_ms > 0 ? `, with ${d.left_ms > 0 ? ms(d.left_ms) : 'no time'} left` : '';
  return h('div.type',
    h('div.heading', h('h3', `${i + 1}. ${d.action}${d.peer ? ' to' : ''}`, d.peer && name(d.peer), badge(d.result)),
      h('p.quiet', `By the ${d.by}, after ${d.at_ms ? ms(d.at_ms) : '0 ms'}${left}${d.obeyed ? '' : ', as its own choice was impossible'}`)),
    d.limit && h('p.quiet', `Its limit at the entry node was ${d.limit.calls} calls at once: ${limitCause(d.limit)}.`),
    table([
      ['Place', (p) => [name(p.name), p === places[0] && h('span.quiet', p.usable ? ' entry' : ' entry, cannot run it')]],
      ['Slots', (p) => (p.slots ? `${p.running}/${p.slots}` : none), 'number'],
      ['Queued', (p) => (p.slots ? p.queued : none), 'number'],
      ['Backlog', (p) => ms(p.backlog_ms), 'number extra'],
      ['Run time', (p) => ms(p.run_ms), 'number extra'],
      ['Round trip', (p) => ms(p.rtt_ms), 'number extra'],
      ['Age of news', (p) => (p.slots ? ms(p.age_ms) : none), 'number extra'],
      ['Score', (p) => p.score?.toFixed(3) ?? none, 'number'],
    ], places, (p) => chosen(p) && 'chosen'));
}

function explanation({ explained: call, unexplained }) {
  if (unexplained) return notice(unexplained);
  if (!call) return null;
  const due = call.deadline_ms > 0 ? `, due in ${ms(call.deadline_ms)}` : '';
  return card(['Call', h('bdi.text', call.id), badge(call.outcome)], choice({ explained: null }, 'Close'),
    h('p.text', name(call.function), ' (', name(call.type), `${due}) entered at `, name(call.entry), ` at ${clock(call.time)}`,
      call.node && [', ran on ', name(call.node)], ` and ended with status ${call.status} after ${ms(call.latency_ms)}.`),
    (call.decisions ?? []).map((d, i) => decision(call, d, i)));
}

export function callsView(data, state) {
  const list = data.calls ?? data.missed, calls = list.items ?? [];
  const why = (c) => h('span.link', h('button', { type: 'button', 'data-call': JSON.stringify({ node: c.entry_id, id: c.id }) }, name(c.id)));
  return [
    h('div.notices', silent(list.silent)),
    h('form.controls.finder',
      choice({ missed: false }, 'All', !state.missed), choice({ missed: true }, 'Missed', state.missed === true),
      h('input', { name: 'call', placeholder: 'X-Call-Id', 'aria-label': 'Call ID', autocomplete: 'off', required: true }), h('button', 'Explain')),
    h('div.notices', explanation(state)),
    h('div.still', card('Recent calls', 'Choose one to see why. The list waits while you point at it', !calls.length ? empty('There is no such call on record.') : table([
      ['Call', why],
      ['Time', (c) => clock(c.time), 'quiet extra'],
      ['Function', (c) => name(c.function), 'extra'],
      ['Type', (c) => name(c.type), 'extra'],
      ['Entered', (c) => name(c.entry), 'extra'],
      ['Action', (c) => c.action || none, 'extra'],
      ['Ran on', (c) => name(c.node), 'extra'],
      ['Latency', (c) => ms(c.latency_ms), 'number'],
      ['Outcome', (c) => badge(c.outcome)],
    ], calls, (c) => c.id === state.explained?.id && 'chosen'))),
  ];
}
