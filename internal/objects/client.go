package objects

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
)

// requestTimeout ends a request that has stalled, so that it is tried again.
const requestTimeout = 5 * time.Minute

// A location is a path on S3, and the client that reaches it.
type location struct {
	client      *s3.Client
	path        string
	bucket, key string
}

func locate(ctx context.Context, path string) (*location, error) {
	l := &location{path: path}
	l.bucket, l.key, _ = strings.Cut(strings.TrimPrefix(path, scheme), "/")
	if l.bucket == "" || strings.ContainsAny(l.bucket, ":@") { // such a path may hold a secret
		return nil, fmt.Errorf("%w: write a path on S3 as s3://bucket/key, and give credentials in AWS_* variables or a profile", fs.ErrInvalid)
	}
	var err error
	l.client, err = sharedClient(ctx)
	return l, l.failure("reach", err)
}

// locateFile is locate for a path that must have a key.
func locateFile(ctx context.Context, op, path string) (*location, error) {
	l, err := locate(ctx, path)
	if err == nil && (l.key == "" || strings.HasSuffix(l.key, "/")) {
		err = l.failure(op, explained{"it is a bucket or prefix: name a file", fs.ErrInvalid})
	}
	return l, err
}

var shared struct {
	sync.Mutex
	settings []string
	client   *s3.Client
}

// sharedClient keeps connections and credentials for as long as the environment stays the same.
func sharedClient(ctx context.Context) (*s3.Client, error) {
	settings := slices.DeleteFunc(os.Environ(), func(s string) bool { return !strings.HasPrefix(s, "AWS_") })
	shared.Lock()
	defer shared.Unlock()
	if shared.client != nil && slices.Equal(settings, shared.settings) {
		return shared.client, nil
	}
	loaded, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(requestTimeout)))
	if err != nil {
		return nil, err
	}
	shared.settings, shared.client = settings, s3.NewFromConfig(loaded, func(o *s3.Options) {
		if o.BaseEndpoint != nil {
			o.UsePathStyle, o.Region = true, cmp.Or(o.Region, "us-east-1")
		}
		// Not every server knows the newer checksums, so uploads carry Content-MD5.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})
	return shared.client, nil
}

// An explained error is a standard one in more helpful words.
type explained struct {
	message string
	is      error
}

func (e explained) Error() string { return e.message }
func (e explained) Unwrap() error { return e.is }

// failure names the path in an error of the SDK, and leaves out whatever could quote a credential.
func (l *location) failure(op string, err error) error {
	if err == nil {
		return nil
	}
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
		err = errors.New("the profile's credential_process failed or printed something invalid: run it by hand")
	} else if response, ok := errors.AsType[*awshttp.ResponseError](err); ok && response.HTTPStatusCode() >= 300 {
		code := http.StatusText(response.HTTPStatusCode())
		if api, ok := errors.AsType[smithy.APIError](err); ok {
			code = api.ErrorCode()
		}
		err = explain(response.HTTPStatusCode(), code)
	}
	return &fs.PathError{Op: op, Path: l.path, Err: err}
}

func explain(status int, code string) error {
	switch {
	case code == "NoSuchBucket":
		return explained{"the bucket does not exist", fs.ErrNotExist}
	case status == http.StatusNotFound && code != "NoSuchUpload":
		return fs.ErrNotExist
	case status == http.StatusPreconditionFailed:
		return ErrChanged
	case status == http.StatusForbidden, status == http.StatusUnauthorized:
		return explained{code + ": check the credentials, and what they allow in the bucket", fs.ErrPermission}
	case status == http.StatusMovedPermanently:
		return explained{"the bucket is in another region: set AWS_REGION", fs.ErrInvalid}
	}
	return fmt.Errorf("the server answered %d %s", status, code)
}
