openapi: 3.1.0
info:
  title: gpu-lpd
  description: >-
    Detects, reads and redacts license plates. Coordinates are pixels of the upright image.
    A token is required only if the server was started with one.
security: [{ token: [] }, { bearer: [] }, { basic: [] }, {}]

paths:
  /v1/detect:
    post:
      operationId: detectPlates
      summary: Detect and read plates, as `gpu-lpd detect --read` does
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema:
              type: object
              required: [upload]
              properties: { upload: { $ref: "#/components/schemas/Upload" } }
              additionalProperties: false
          application/octet-stream: &binary { schema: { type: string, format: binary } }
      responses:
        "200":
          description: The image's record. An image with several pages gets one line for each.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Record" } }
            application/x-ndjson: { schema: { type: string } }
        <<: &errors
          "400": &error { $ref: "#/components/responses/Error" }
          "401": *error
          "408": *error
          "413": *error
          "429": *error
          "503": *error

  /v1/redact:
    post:
      operationId: redactImage
      summary: Mask the plates, as `gpu-lpd redact` does
      description: Each parameter can also be a form field.
      parameters:
        - name: style
          in: query
          schema: { type: string, enum: [fill, blur, pixelate], default: fill }
        - name: margin
          in: query
          description: The width of the mask around a plate, in plate heights.
          schema: { type: number, minimum: 0, maximum: 10, default: 0.5 }
        - name: keep_metadata
          in: query
          description: Keep the camera, time, captions and GPS position.
          schema: { type: boolean, default: false }
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema:
              type: object
              required: [upload]
              properties: { upload: { $ref: "#/components/schemas/Upload" } }
              additionalProperties: false
          application/octet-stream: *binary
      responses:
        "200":
          description: The redacted image, in the format of the upload.
          headers:
            X-Plate-Count: { description: The number of masked plates., schema: { type: integer } }
          content:
            image/*: *binary
        <<: *errors

  /v1/plate-reader/:
    post:
      operationId: readPlatesPlateRecognizer
      summary: Plate Recognizer's Snapshot API
      description: Illegible plates are omitted. `upload_url` is rejected with a 400.
      requestBody:
        required: true
        content:
          multipart/form-data: &plate_reader_form
            schema: { $ref: "#/components/schemas/PlateReaderForm" }
          application/x-www-form-urlencoded: *plate_reader_form
          application/json: *plate_reader_form
      responses:
        "200":
          description: The plates, in descending order of `dscore`.
          content:
            application/json: { schema: { $ref: "#/components/schemas/PlateReaderResponse" } }
        "400": *error
        "403": &detail { $ref: "#/components/responses/Detail" }
        "408": *error
        "413": *error
        "429": *detail
        "503": *error

  /v1/vision/alpr:
    post:
      operationId: readPlatesCodeProject
      <<: &code_project
        summary: CodeProject.AI's ALPR API
        description: Illegible plates are omitted.
        requestBody:
          required: true
          content:
            multipart/form-data:
              schema:
                type: object
                required: [upload]
                properties:
                  upload: { $ref: "#/components/schemas/Upload" }
                  min_confidence: { type: number, minimum: 0, maximum: 1, default: 0 }
        responses:
          "200":
            description: The plates, in descending order of detection score.
            content:
              application/json: { schema: { $ref: "#/components/schemas/CodeProjectResponse" } }
          "400": &failure { $ref: "#/components/responses/CodeProjectError" }
          "401": *failure
          "408": *failure
          "413": *failure
          "429": *failure
          "503": *failure

  /v1/image/alpr:
    post:
      operationId: readPlatesCodeProjectImage
      <<: *code_project

  /healthz:
    get:
      operationId: getHealth
      summary: Check that the device works
      security: []
      responses:
        "200":
          description: The server can process images.
          content: &health
            application/json:
              schema:
                type: object
                required: [status, device]
                properties:
                  status: { type: string, enum: [ok, failed] }
                  device: { type: string }
                  error: { type: string }
        "503": { description: The device failed or does not respond., content: *health }

  /metrics:
    get:
      operationId: getMetrics
      summary: Prometheus metrics
      responses:
        "200":
          description: The text exposition format.
          content: { text/plain: { schema: { type: string } } }
        "401": *error

components:
  securitySchemes:
    token: { type: apiKey, in: header, name: Authorization, description: "`Token KEY`" }
    bearer: { type: http, scheme: bearer }
    basic: { type: http, scheme: basic, description: The password is the token. }

  responses:
    Error:
      description: >-
        400: a bad image or field. 401: a missing or wrong token. 408: a slow upload.
        413: a body that is too large. 429: a full queue. 503: a failed device.
      content:
        application/json:
          schema: { type: object, required: [error], properties: { error: { type: string } } }
    Detail:
      description: "403: a missing or wrong token. 429: a full queue."
      content:
        application/json:
          schema: { type: object, required: [detail], properties: { detail: { type: string } } }
    CodeProjectError:
      description: The status codes are those of `/v1/detect`.
      content:
        application/json:
          schema:
            type: object
            required: [success, error, code]
            properties:
              success: { const: false }
              error: { type: string }
              code: { type: integer }

  schemas:
    Upload:
      type: string
      format: binary
      description: An image file, or its base64 text. The field can also be named `image` or `file`.
    Score: { type: number, minimum: 0, maximum: 1 }

    Record:
      type: object
      required: [source, width, height, plates]
      properties:
        source: { type: string, description: "The uploaded file's name, or `upload`." }
        page: { type: integer, minimum: 1 }
        width: &integer { type: integer }
        height: *integer
        plates:
          type: array
          items:
            type: object
            required: [box, score, corners, text, text_score]
            properties:
              box:
                description: x, y, width and height.
                type: array
                items: *integer
                minItems: 4
                maxItems: 4
              score: &score { $ref: "#/components/schemas/Score" }
              corners:
                description: Four (x, y) points, clockwise from the plate's own top left.
                type: array
                items: { type: array, items: { type: number }, minItems: 2, maxItems: 2 }
                minItems: 4
                maxItems: 4
              text: { type: [string, "null"], description: Null if the plate is illegible. }
              text_score: *score

    PlateReaderForm:
      type: object
      required: [upload]
      properties:
        upload: { $ref: "#/components/schemas/Upload" }
        regions: { type: array, items: { type: string }, description: Ignored. }
        camera_id: &echoed { type: string, description: Returned unchanged. }
        timestamp: *echoed
        mmc: { type: boolean, description: "Add make, color and orientation, all as unknown." }
        config:
          type: string
          description: >-
            A JSON object. `threshold_d` is the minimum `dscore`, and `threshold_o` the minimum
            `score`. Other keys are ignored.
          examples: ['{"threshold_o": 0.5}']

    PlateReaderResponse:
      type: object
      required: [processing_time, results, filename, version, camera_id, timestamp, usage]
      properties:
        processing_time: { type: number, description: Milliseconds. }
        filename: { type: string }
        version: *integer
        camera_id: { type: [string, "null"] }
        timestamp: { type: string }
        usage:
          type: object
          description: The calls since the server started. There is no quota.
          required: [calls, max_calls]
          properties: { calls: *integer, max_calls: *integer }
        results:
          type: array
          items:
            type: object
            required: [plate, score, dscore, box, candidates, region, vehicle]
            properties:
              plate: { type: string, description: In lower case. }
              score: *score
              dscore: *score
              box: &box
                type: object
                required: [xmin, ymin, xmax, ymax]
                properties: { xmin: *integer, ymin: *integer, xmax: *integer, ymax: *integer }
              candidates:
                type: array
                description: The reading, and then the recognizer's alternatives, best first.
                items:
                  type: object
                  required: [plate, score]
                  properties: { plate: { type: string }, score: *score }
              region:
                type: object
                properties: { code: { const: unknown }, score: *score }
              vehicle:
                type: object
                properties: { type: { const: Unknown }, score: *score, box: *box }

    CodeProjectResponse:
      type: object
      required: [success, code, message, predictions, processMs, inferenceMs]
      properties:
        success: { const: true }
        code: *integer
        message: { type: string }
        processMs: *integer
        inferenceMs: *integer
        predictions:
          type: array
          items:
            type: object
            required: [plate, label, confidence, x_min, y_min, x_max, y_max]
            properties:
              plate: { type: string }
              label: { type: string, examples: ["Plate: ABC1234"] }
              confidence: *score
              x_min: *integer
              y_min: *integer
              x_max: *integer
              y_max: *integer
