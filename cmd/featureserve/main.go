// Featureserve serves any job's features over gRPC, without that job's code.
package main

import "github.com/featurepipe/featurepipe/cli"

func main() { cli.ServeMain() }
