// Package featurepipev1 is the gRPC API, generated from the .proto files. Go
// programs will find the client in package serving easier to use.
//
// Generating it needs buf (https://buf.build) on the PATH. The plugins, which
// decide the output, are pinned in buf.gen.yaml.
package featurepipev1

//go:generate buf generate
