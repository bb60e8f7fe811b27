// Spends its time in outer > middle > inner. Run it with --no-turbo-inlining.
function inner(n) {
  let sum = 0;
  for (let i = 0; i < n; i++) sum = (sum + i) | 0;
  return sum;
}
function middle(n) {
  return inner(n) + 1;
}
function outer(n) {
  return middle(n) + 1;
}

// Node writes its jitdump a buffer at a time, so the last functions reach the file only when more code follows.
function compileMoreCode(round) {
  for (let i = 0; i < 10; i++) {
    const pattern = new RegExp(`(a|b)+${round}-${i}`);
    pattern.test("once");
    pattern.test("twice");
  }
}

for (let round = 0; ; round++) {
  outer(20000);
  if (round % 2000 === 0) compileMoreCode(round);
  if (round === 20000) require("node:fs").writeSync(1, "ready\n");
}
