// Spends its time in a goroutine, in outer > middle > inner. Only the last keeps no frame.
package main

import "fmt"

//go:noinline
func inner(n int) int { return n*n + 1 }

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
