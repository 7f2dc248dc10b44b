// Spends three quarters of its time in heavy.
"use strict";
let sink = 1;

function heavy() {
  let value = sink;
  for (let step = 0; step < 300000; step++) value = (value * 31 + (value >> 7)) & 0xffffff;
  sink = value;
}

function light() {
  let value = sink;
  for (let step = 0; step < 100000; step++) value = (value * 31 + (value >> 7)) & 0xffffff;
  sink = value;
}

function work() {
  heavy();
  light();
  setImmediate(work);
}

console.log("started");
work();
