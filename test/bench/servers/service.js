// The service sample, for Node: it computes for ?cpu= milliseconds, and then waits for ?wait=.
const used = () => { const { user, system } = process.cpuUsage(); return (user + system) / 1000; };

require('http').createServer((request, reply) => {
  const query = new URL(request.url, 'http://localhost').searchParams;
  for (const until = used() + Number(query.get('cpu')); used() < until;);
  const wait = Number(query.get('wait'));
  if (wait > 0) setTimeout(() => reply.end('done\n'), wait);
  else reply.end('done\n');
}).listen(process.env.PORT, '127.0.0.1');
