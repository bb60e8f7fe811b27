// Has a goroutine spend its time on the thread's own stack: in the runtime, in the vDSO and in C.
package main

/*
static __attribute__((noinline)) void in_c(void) {
	for (volatile int i = 0; i < 2000000; i++) {}
}
*/
import "C"

import (
	"fmt"
	"runtime"
	"time"
)

//go:noinline
func readsClock() {
	for i := 0; i < 50000; i++ {
		time.Now()
	}
}

//go:noinline
func readsStack() {
	var callers [8]uintptr
	for i := 0; i < 10000; i++ {
		runtime.Callers(0, callers[:])
	}
}

//go:noinline
func callsC() { C.in_c() }

//go:noinline
func outer() {
	for {
		readsClock()
		readsStack()
		callsC()
	}
}

func main() {
	go outer()
	fmt.Println("ready")
	select {}
}
