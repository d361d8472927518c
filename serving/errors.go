package serving

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/featurepipe/featurepipe/features"
)

// errorKinds pairs errors with codes. In each direction the first match wins.
var errorKinds = []struct {
	kind error
	code codes.Code
}{
	{features.ErrUnknown, codes.NotFound},
	{features.ErrInvalid, codes.InvalidArgument},
	{features.ErrInvalid, codes.ResourceExhausted}, // gRPC's own refusal of a large message
	{features.ErrPast, codes.OutOfRange},
	{features.ErrNeedsCode, codes.FailedPrecondition},
	{context.DeadlineExceeded, codes.DeadlineExceeded},
	{context.Canceled, codes.Canceled},
	{features.ErrUnavailable, codes.Unavailable},
}

func encodeError(err error) error {
	for _, e := range errorKinds {
		if errors.Is(err, e.kind) {
			return status.Error(e.code, err.Error())
		}
	}
	return status.Error(codes.Internal, err.Error())
}

// A remoteError reads like the store's own error, and works with both errors.Is
// and status.Code.
type remoteError struct{ status *status.Status }

func decodeError(err error) error { return remoteError{status.Convert(err)} }

func (e remoteError) Error() string              { return e.status.Message() }
func (e remoteError) GRPCStatus() *status.Status { return e.status }

func (e remoteError) Unwrap() error {
	for _, k := range errorKinds {
		if k.code == e.status.Code() {
			return k.kind
		}
	}
	return nil
}
