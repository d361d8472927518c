// Command freeports prints three free loopback ports, for the listeners of the
// broker that integration/run starts.
package main

import (
	"fmt"
	"log"
	"net"
)

func main() {
	for range 3 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			log.Fatal(err)
		}
		defer listener.Close() // not sooner, so that the ports differ
		fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	}
}
