"""Reading plates with a general-purpose OCR model for lines of text, such as RapidOCR."""
