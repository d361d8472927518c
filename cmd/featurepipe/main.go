// Featurepipe runs and serves the built-in jobs, and starts projects of your own.
package main

import (
	"github.com/featurepipe/featurepipe/cli"
	"github.com/featurepipe/featurepipe/examples/shop"
)

func main() { cli.Main(shop.Job()) }
