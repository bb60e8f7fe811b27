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

for (let round = 0; ; round++) {
  outer(20000);
  if (round === 20000) require("node:fs").writeSync(1, "ready\n");
}
