// Usage: node listen.cjs TOKEN TRANSPORTS PORT...
// Prints what a Socket.IO client sees, one JSON array a line. Its connections take turns among the ports.
const net = require("node:net");
const { io } = require("socket.io-client");

const [token, transports, ...ports] = process.argv.slice(2);
const say = (...what) => console.log(JSON.stringify(what));
let turn = 0;

const balancer = net.createServer((client) => {
  const server = net.connect(ports[turn++ % ports.length], "127.0.0.1");
  client.on("error", () => server.destroy()).pipe(server);
  server.on("error", () => client.destroy()).pipe(client);
});

balancer.listen(0, "127.0.0.1", () => {
  const url = `http://127.0.0.1:${balancer.address().port}`;
  const socket = io(url, { auth: { token }, transports: transports.split(","), reconnection: false, timeout: 60000 });
  socket.on("connect", () => say("connect"));
  socket.on("connect_error", (error) => say("refused", error.message));
  socket.on("disconnect", (reason) => say("disconnect", reason));
  socket.on("network:health", (health) => say("health", health, socket.io.engine.transport.name));
});
