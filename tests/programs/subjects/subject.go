// Spends three quarters of its time in main.heavy.
package main

import "os"

var sink uint64 = 1

//go:noinline
func heavy() {
	value := sink
	for step := 0; step < 300000; step++ {
		value = value*31 + value>>7
	}
	sink = value
}

//go:noinline
func light() {
	value := sink
	for step := 0; step < 100000; step++ {
		value = value*31 + value>>7
	}
	sink = value
}

func main() {
	os.Stdout.WriteString("started\n")
	for {
		heavy()
		light()
	}
}
