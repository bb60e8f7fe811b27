// Spends its time in a goroutine, in outer > middle > inner. Only the last keeps no frame.
package main

import (
	"fmt"
	"math"
)

// It takes roots, since some CPUs take no interrupt in a quicker function.
//
//go:noinline
func inner(n int) int { return n + int(math.Sqrt(math.Sqrt(float64(n)))) }

//go:noinline
func middle(n int) int { return inner(n) + 1 }

//go:noinline
func outer() {
	for n := 0; ; {
		n = middle(n)
	}
}

func main() {
	go outer()
	fmt.Println("ready")
	select {}
}
